#pragma once

#include "problem/options.h"
#include "python/arguments.h"

// Each option comes from its keyword, else from tcgemm.options, else from the environment.
Status options_parse(Options *options, Arguments arguments);

PyObject *py_check_options(FASTCALL_PARAMETERS);
