// The C half of DeviceArray: a view, and what keeps its memory alive.
#pragma once

#include "gpu/memory/buffer.h"
#include "python/bridge.h"

typedef struct {
    PyObject ob_base;
    PyObject *owner; // shared by all views: a capsule around `buffer` and any lender, or an ndarray
                     // on the host
    Buffer *buffer;  // NULL on the host
    bool read_only;
    View view;
} Array;

Status array_init(PyObject *module);

bool is_device_array(PyObject *object);

static inline PyObject *device_as_object(int device) {
    return device == HOST ? PyUnicode_FromString("cpu") : PyLong_FromLong(device);
}

// Allocates `bytes` on the view's device for a view that has everything but its address.
Status array_allocate(View *view, int64_t bytes, void *stream, PyObject **array);

// Checks another library's description, on the host or a GPU. Without strides, it is in C order.
Status admit_foreign(View *view, bool has_strides);

// Wraps device memory that `owner` keeps alive. `lender` is the array that it came from. It is
// ready in the order of `stream`, a handle; or that is None, and it is in that of its library's
// current stream. The view's device is only used if the view is empty; otherwise its address tells.
Status array_borrow(View *view, PyObject *owner, bool read_only, PyObject *lender, PyObject *stream,
                    PyObject **array);

// The same, from a library that orders its memory by its current stream, and knows where that lies.
// The array must not outlast the call.
Status array_borrow_for_call(const View *view, PyObject *lender, PyObject **array);

// The other library's array that an imported one, or NULL, stands for on a GPU; or NULL.
PyObject *array_lender(PyObject *array);

// Sets a view's rank and shape, and its strides unless `strides` is NULL.
Status parse_geometry(View *view, PyObject *shape, PyObject *strides);

PyObject *py_borrow(PyObject *module, PyObject *arguments);

static inline Buffer *buffer_of(PyObject *array) {
    return array && is_device_array(array) ? ((Array *)array)->buffer : NULL;
}

// Orders a call with the streams in which other libraries are using its arrays, of which some may
// be NULL.
Status arrays_follow_streams(Options *options, PyObject *const arrays[], int count);
