#pragma once

#include "base/view.h"
#include "python/arrays/dlpack_tensor.h"
#include "python/bridge.h"

Status dlpack_read_tensor(const Tensor *tensor, View *view);

// to_dlpack(array, versioned, is_copy) -> capsule
PyObject *py_to_dlpack(PyObject *module, PyObject *arguments);

// from_dlpack(capsule, lender, stream, read_only) -> ndarray for host memory, DeviceArray for a
// GPU's. array_borrow says what the lender and the stream are.
PyObject *py_from_dlpack(PyObject *module, PyObject *arguments);
