#pragma once

#include "core/options.h"
#include "python/arguments.h"

// Each option comes from its keyword, else from tcgemm.options, else from the environment.
Status options_parse(Options *options, Arguments arguments);

// The thread count that `options` stands for. It may cost a system call.
Status options_threads(const Options *options, int *threads);

PyObject *py_check_options(FASTCALL_PARAMETERS);
