#pragma once

#include "python/bridge.h"

// to_dlpack(array, versioned, is_copy) -> capsule
PyObject *py_to_dlpack(PyObject *module, PyObject *arguments);

// from_dlpack(capsule, lender, stream, read_only) -> ndarray for host memory, DeviceArray for a
// GPU's array_borrow says what the lender and the stream are.
PyObject *py_from_dlpack(PyObject *module, PyObject *arguments);

// Of a type's __dlpack_c_exchange_api__: whether it is one that can be read, and for such a one,
// current_work_stream(table, device) -> handle.
PyObject *py_is_exchange_table(PyObject *module, PyObject *capsule);
PyObject *py_current_work_stream(PyObject *module, PyObject *arguments);
