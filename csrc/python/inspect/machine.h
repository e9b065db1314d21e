// Asking about the GPUs and the kernel table, and acting on whole GPUs.
#pragma once

#include "python/bridge.h"

PyObject *py_synchronize(PyObject *module, PyObject *unused);
PyObject *py_empty_cache(PyObject *module, PyObject *unused);
PyObject *py_memory_use(PyObject *module, PyObject *device);
PyObject *py_set_host_limits(PyObject *module, PyObject *arguments);
PyObject *py_in_default_float_mode(PyObject *module, PyObject *function);
PyObject *py_gpus(PyObject *module, PyObject *unused);
PyObject *py_kernels(PyObject *module, PyObject *unused);
PyObject *py_cpu_features(PyObject *module, PyObject *unused);
