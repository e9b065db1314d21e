#pragma once

#include "python/arguments.h"

PyObject *py_gemm(FASTCALL_PARAMETERS);
PyObject *py_explain(FASTCALL_PARAMETERS);
PyObject *py_survey(FASTCALL_PARAMETERS);
PyObject *py_matmul(FASTCALL_PARAMETERS);
PyObject *py_linear(FASTCALL_PARAMETERS);
