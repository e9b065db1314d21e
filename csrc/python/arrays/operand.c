#include "python/arrays/operand.h"

#include "python/arrays/dlpack.h"
#include "python/arrays/exchange.h"
#include "python/arrays/host_array.h"

// numpy.save does not record the types of ml_dtypes, so they come back as plain bytes.
static Status check_not_bytes(PyObject *array, const char *name) {
    if (is_device_array(array) || !PyArray_Check(array) ||
        PyArray_TYPE((PyArrayObject *)array) != NPY_VOID)
        return STATUS_OK;
    const PyArray_Descr *dtype = PyArray_DESCR((PyArrayObject *)array);
    const int size = (int)PyDataType_ELSIZE(dtype);
    if (size < 1 || size > 2 || PyDataType_HASFIELDS(dtype)) return STATUS_OK;
    const char *meant = type_name(size == 2 ? TYPE_BF16 : TYPE_E4M3);
    return fail(STATUS_TYPE_ERROR,
                "%s is V%d, plain bytes, which is what numpy.load makes of %s; if it was that, "
                "pass %s.view(ml_dtypes.%s)",
                name, size, meant, name, meant);
}

static Status import_with(PyObject *hook, const char *function, const char *name, PyObject *value,
                          const Options *options, SpecialArrays special, PyObject **array) {
    if (PyArray_CheckExact(value) || is_device_array(value)) {
        *array = Py_NewRef(value);
    } else {
        *array = PyObject_CallFunction(hook, "ssONO", function, name, value,
                                       PyLong_FromVoidPtr(options->stream),
                                       special == DEFER_SPECIAL ? Py_True : Py_False);
    }
    TRY(raised_unless(*array));
    const Status status = check_not_bytes(*array, name);
    if (status != STATUS_OK) Py_CLEAR(*array);
    return status;
}

Status import_operand(const char *function, const char *name, PyObject *value,
                      const Options *options, SpecialArrays special, PyObject **array) {
    return import_with(hooks.as_operand, function, name, value, options, special, array);
}

Status import_output(const char *function, PyObject *value, const Options *options,
                     SpecialArrays special, PyObject **array) {
    return import_with(hooks.as_output, function, "out", value, options, special, array);
}

Status import_for_call(PyObject *value, PyObject **array) {
    *array = NULL;
    Tensor tensor;
    View view;
    bool has_view = false;
    TRY(exchange_view(value, &tensor, &has_view));
    if (!has_view || dlpack_read_tensor(&tensor, &view) != STATUS_OK) return STATUS_OK;
    return view.device == HOST ? host_array_wrap(&view, value, false, array)
                               : array_borrow_for_call(&view, value, array);
}

Type array_element_type(PyObject *array) {
    if (is_device_array(array)) return ((Array *)array)->view.type;
    return type_of_dtype(PyArray_DESCR((PyArrayObject *)array));
}

Status describe_array(PyObject *array, const char *name, View *view) {
    if (is_device_array(array)) {
        view_copy(view, &((Array *)array)->view);
        return STATUS_OK;
    }
    PyArrayObject *host = (PyArrayObject *)array;
    view->type = array_element_type(array);
    if (view->type == TYPE_NONE) {
        char subject[32];
        snprintf(subject, sizeof subject, "%s's type", name);
        return parse_type((PyObject *)PyArray_DESCR(host), subject, &view->type);
    }
    view->data = PyArray_DATA(host);
    view->device = HOST;
    view->swapped = !PyArray_ISNOTSWAPPED(host);
    view->in_workspace = view->is_staged = false;
    view->rank = PyArray_NDIM(host);
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = PyArray_DIM(host, axis);
        view->strides[axis] = PyArray_STRIDE(host, axis);
    }
    return view_admit(view, name);
}

Status describe_output(PyObject *array, const char *name, View *view) {
    TRY(describe_array(array, name, view));
    if (is_device_array(array) ? ((Array *)array)->read_only
                               : !PyArray_ISWRITEABLE((PyArrayObject *)array)) {
        return fail(STATUS_VALUE_ERROR, "%s is read-only", name);
    }
    if (view_size(view) > 0 && view_is_broadcast(view)) {
        return fail(STATUS_VALUE_ERROR, "%s is a broadcast array, whose elements share memory",
                    name);
    }
    return STATUS_OK;
}
