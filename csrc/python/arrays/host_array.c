#include "python/arrays/host_array.h"

#include "base/integers.h"
#include "host/result_pool.h"

static void *allocate(void *Py_UNUSED(context), size_t bytes) {
    return results_allocate((int64_t)bytes);
}

static void *allocate_zeros(void *Py_UNUSED(context), size_t count, size_t size) {
    void *data = results_allocate((int64_t)(count * size));
    return data ? memset(data, 0, count * size) : NULL;
}

static void release(void *Py_UNUSED(context), void *data, size_t Py_UNUSED(bytes)) {
    if (data) results_free(data);
}

static void *reallocate(void *Py_UNUSED(context), void *data, size_t bytes) {
    void *moved = results_allocate(min((int64_t)bytes, IMPOSSIBLE_SIZE));
    if (!moved || !data) return moved;
    memcpy(moved, data, min((int64_t)bytes, results_capacity(data)));
    results_free(data);
    return moved;
}

static PyObject *pooled_handler(void) {
    static PyDataMem_Handler handler = {
        "tcgemm", 1, {NULL, allocate, allocate_zeros, reallocate, release}};
    static PyObject *capsule;
    if (!capsule) capsule = PyCapsule_New(&handler, "mem_handler", NULL);
    return capsule;
}

static Status allocate_with_current_handler(const View *view, PyObject **array) {
    PyArray_Descr *dtype = dtype_of_type(view->type);
    *array = dtype ? PyArray_Empty(view->rank, view->shape, dtype, false) : NULL;
    return raised_unless(*array);
}

// Setting a handler takes memory, and may take effect though it fails. Ours must not stay behind.
static void restore_handler(PyObject *usual) {
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    for (int tries = 0; tries < 2 && discard_result(PyDataMem_SetHandler(usual)) != STATUS_OK;
         tries++)
        PyErr_Clear();
    PyErr_Restore(type, value, traceback);
}

Status host_array_allocate(const View *view, bool is_filled_by_gpu, PyObject **array) {
    if (!is_filled_by_gpu ||
        !results_suit(saturating_product(view_size(view), type_size(view->type)))) {
        return allocate_with_current_handler(view, array);
    }
    PyArray_Descr *dtype = dtype_of_type(view->type); // may import a module, which allocates too
    PyObject *usual = dtype && pooled_handler() ? PyDataMem_GetHandler() : NULL;
    Py_XDECREF((PyObject *)dtype);
    TRY(raised_unless(usual));
    Status status = discard_result(PyDataMem_SetHandler(pooled_handler()));
    if (status == STATUS_OK) status = allocate_with_current_handler(view, array);
    restore_handler(usual);
    Py_DECREF(usual);
    return status;
}

Status host_array_wrap(const View *view, PyObject *owner, bool read_only, PyObject **made) {
    PyArray_Descr *dtype = dtype_of_type(view->type);
    TRY(raised_unless(dtype));
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, dtype, view->rank, view->shape, view->strides,
                             view->data, read_only ? 0 : NPY_ARRAY_WRITEABLE, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) {
        Py_CLEAR(array);
    }
    *made = array;
    return raised_unless(array);
}
