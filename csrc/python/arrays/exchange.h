// DLPack 1.3's exchange table: C functions on a producer's type, which give an array's view and its
// library's current stream with no Python call.
#pragma once

#include "python/arrays/dlpack_tensor.h"
#include "python/bridge.h"

// Of a type's __dlpack_c_exchange_api__: whether it is one that can be read, and for such a one,
// current_work_stream(table, device) -> handle.
PyObject *py_is_exchange_table(PyObject *module, PyObject *capsule);
PyObject *py_current_work_stream(PyObject *module, PyObject *arguments);

// trust_exchange(classes, table, is_plain). Arrays of exactly those classes are then read through
// the table, unless is_plain(array) is false: the table says nothing of a lazy conjugation, or of a
// gradient. Their library must order its memory by its current stream.
PyObject *py_trust_exchange(PyObject *module, PyObject *arguments);

bool exchange_is_trusted(PyObject *array);

// The view is good until Python code runs.
Status exchange_view(PyObject *array, Tensor *view, bool *has_view);

Status exchange_current_stream(int device, void **stream);
