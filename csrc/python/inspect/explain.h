// What a product would do, and what tune may try for it. The first argument of each names it.
#pragma once

#include "python/arguments.h"

PyObject *py_explain(FASTCALL_PARAMETERS);
PyObject *py_survey(FASTCALL_PARAMETERS);
PyObject *py_workload(FASTCALL_PARAMETERS); // as bytes, for py_predict
