// The table of products.
#pragma once

#include "python/products/call.h"

extern const Product GEMM, MATMUL, LINEAR, NEAREST_POINTS, GROUPED_GEMM;

PyObject *py_gemm(FASTCALL_PARAMETERS);
PyObject *py_matmul(FASTCALL_PARAMETERS);
PyObject *py_linear(FASTCALL_PARAMETERS);
PyObject *py_nearest(FASTCALL_PARAMETERS);
PyObject *py_grouped_gemm(FASTCALL_PARAMETERS);

// The first value names a product, and the rest are its arguments.
PyObject *call_named_product(Action action, PyObject *const *values, Py_ssize_t count,
                             PyObject *names);
