#include "python/operand.h"

static Status import_with(PyObject *hook, const char *function, const char *name, PyObject *value,
                          const Options *options, SpecialArrays special, PyObject **array) {
    if (PyArray_CheckExact(value) || is_device_array(value)) {
        *array = Py_NewRef(value);
    } else {
        *array = PyObject_CallFunction(hook, "ssONO", function, name, value,
                                       PyLong_FromVoidPtr(options->stream),
                                       special == DEFER_SPECIAL ? Py_True : Py_False);
    }
    return raised_unless(*array);
}

Status import_operand(const char *function, const char *name, PyObject *value,
                      const Options *options, SpecialArrays special, PyObject **array) {
    return import_with(hooks.as_operand, function, name, value, options, special, array);
}

Status import_output(const char *function, PyObject *value, const Options *options,
                     SpecialArrays special, PyObject **array) {
    return import_with(hooks.as_output, function, "out", value, options, special, array);
}

Type array_element_type(PyObject *array) {
    if (is_device_array(array)) return ((Array *)array)->view.type;
    return type_of_dtype(PyArray_DESCR((PyArrayObject *)array));
}

Status describe_array(PyObject *array, const char *name, View *view) {
    if (is_device_array(array)) {
        *view = ((Array *)array)->view;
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
