// New NumPy arrays.
#pragma once

#include "base/view.h"
#include "python/bridge.h"

// In C order, with the view's shape and type. One that a GPU is to fill may get pooled memory,
// which it owns like any other.
Status host_array_allocate(const View *view, bool is_filled_by_gpu, PyObject **array);

// Around memory that `owner` keeps alive.
Status host_array_wrap(const View *view, PyObject *owner, bool read_only, PyObject **made);
