// What benchmarks/fit.py needs of the cost model.
#pragma once

#include "python/bridge.h"

// fitted(changes) sets some constants, and returns all of them, as {(file, name): value}.
PyObject *py_fitted(PyObject *module, PyObject *changes);

// predict(workload, candidate, rate) returns cycles. A rate of 0 stands for the kernel's own.
PyObject *py_predict(PyObject *module, PyObject *arguments);
