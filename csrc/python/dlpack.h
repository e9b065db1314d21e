#pragma once

#include "python/bridge.h"

// to_dlpack(array, versioned, is_copy) -> capsule
PyObject *py_to_dlpack(PyObject *module, PyObject *arguments);

// from_dlpack(capsule, stream) -> ndarray for host memory, DeviceArray for a GPU's
PyObject *py_from_dlpack(PyObject *module, PyObject *arguments);
