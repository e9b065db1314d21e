#pragma once

#include "problem/options.h"
#include "python/arguments.h"

// Each option comes from its keyword, else from tcgemm.options, else from the environment.
Status options_parse(Options *options, Arguments arguments);

// For a function that takes nothing else.
Status options_parse_alone(Options *options, PyObject *const *values, Py_ssize_t count,
                           PyObject *names);

PyObject *py_check_options(FASTCALL_PARAMETERS);
