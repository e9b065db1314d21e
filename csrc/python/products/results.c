#include "python/products/results.h"

#include "python/arrays/host_array.h"

static Status allocate_in_library(const Call *call, View *view, PyObject **array) {
    int64_t strides[MAX_RANK];
    for (int axis = 0; axis < view->rank; axis++)
        strides[axis] = view->strides[axis] / type_size(view->type);
    PyObject *pair = PyObject_CallFunction(
        call->library.allocate, "NNNi", tuple_of_integers(view->shape, view->rank),
        tuple_of_integers(strides, view->rank), dtype_of_type(view->type), view->device);
    if (pair) {
        *array = Py_XNewRef(PyTuple_GetItem(pair, 0));
        view->data = *array ? PyLong_AsVoidPtr(PyTuple_GetItem(pair, 1)) : NULL;
    }
    Py_XDECREF(pair);
    return raised_unless(!PyErr_Occurred());
}

static Status allocate(Call *call, Role output, View *view, int64_t bytes, bool comes_from_gpu,
                       PyObject **array) {
    Context *context = &call->context;
    if (call->library.allocate) {
        TRY(allocate_in_library(call, view, array));
        // Nothing else tells the library when its new array is ready.
        if (view->device != HOST) context->options.names_stream = false;
    } else if (is_device_array(call->a)) {
        TRY(array_allocate(view, bytes, context->options.stream, array));
        context->buffers[output] = buffer_of(*array);
    } else {
        TRY(host_array_allocate(view, comes_from_gpu, array));
        view->data = PyArray_DATA((PyArrayObject *)*array);
    }
    return STATUS_OK;
}

Status call_allocate_result(Context *context, Role output, View *result, int64_t bytes,
                            bool comes_from_gpu) {
    Call *call = (Call *)context;
    TRY(allocate(call, output, result, bytes, comes_from_gpu, &call->results[output != ROLE_D]));
    if (!call_keeps_preactivation(call)) return STATUS_OK;
    View beside;
    view_copy(&beside, result);
    const int count = call->arrays[ROLE_GATE] ? PREACTIVATIONS : 1;
    if (count > 1) {
        if (beside.rank == MAX_RANK) return fail(STATUS_VALUE_ERROR, "x has too many axes");
        view_insert_axis(&beside, 0);
        beside.shape[0] = count;
    }
    TRY(allocate(call, output, &beside, view_lay_out(&beside), comes_from_gpu, &call->results[1]));
    for (int i = 0; i < count; i++)
        call->problem.epilogue.to_preactivation[i] =
            (intptr_t)beside.data + i * bytes - (intptr_t)result->data;
    return STATUS_OK;
}

Status call_borrow_workspace(const Call *call, Submission *submission, PyObject **owner) {
    *owner = NULL;
    const int64_t length = submission_workspace_bytes(submission);
    if (length == 0 || !call->library.allocate || call->out || !is_device_array(call->a))
        return STATUS_OK;
    View bytes = {.type = TYPE_U8,
                  .device = submission->plan->device,
                  .rank = 1,
                  .shape = {length},
                  .strides = {1}};
    const Status status = allocate_in_library(call, &bytes, owner);
    submission->workspace = bytes.data;
    // PyTorch's lack of memory is a RuntimeError. The pool then has smaller chunks to try.
    if (status == STATUS_OK ||
        !(PyErr_ExceptionMatches(PyExc_MemoryError) || PyErr_ExceptionMatches(PyExc_RuntimeError)))
        return status;
    PyErr_Clear();
    return STATUS_OK;
}

static PyObject *in_kind(const Call *call, PyObject *array) {
    PyObject *first = call->arguments[call->product->signature.positional[0]];
    if (call->library.adopt)
        return PyObject_CallFunctionObjArgs(call->library.adopt, first, array, NULL);
    Py_INCREF(array);
    return PyArray_CheckExact(array) ? PyArray_Return((PyArrayObject *)array) : array;
}

Status call_deliver(const Call *call, PyObject **returned) {
    *returned = call->out ? Py_NewRef(call->arguments[KEY_OUT]) : in_kind(call, call->results[0]);
    if (*returned && call->results[1])
        *returned = Py_BuildValue("NN", *returned, in_kind(call, call->results[1]));
    return raised_unless(*returned);
}
