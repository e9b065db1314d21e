#pragma once

#include "problem/options.h"
#include "python/arguments.h"

// Each option comes from its keyword, else from tcgemm.options, else from the environment.
Status options_parse(Options *options, Arguments arguments);

// Takes `threads` from the environment if it was not given. Calls on device arrays do without this.
Status options_settle_threads(Options *options);

PyObject *py_check_options(FASTCALL_PARAMETERS);
