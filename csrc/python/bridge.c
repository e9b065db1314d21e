#include "python/bridge.h"

Hooks hooks;

PyObject *py_connect(PyObject *Py_UNUSED(module), PyObject *source) {
#define TAKE(name) ((hooks.name = PyObject_GetAttrString(source, #name)) != NULL)
    const bool complete = TAKE(DeviceArray) && TAKE(BackendUnavailable) && TAKE(DeviceError) &&
                          TAKE(option_defaults) && TAKE(as_operand) && TAKE(as_output) &&
                          TAKE(check_int8) && TAKE(matmul_loop) && TAKE(numpy_matmul) &&
                          TAKE(in_numpys_type) && TAKE(log_plan) && TAKE(make_reporter) &&
                          TAKE(Quantized) && TAKE(load_tuned) && TAKE(current_streams) &&
                          TAKE(note_write) && TAKE(check_labels) && TAKE(check_labels_for_numpy) &&
                          TAKE(result_rules) && TAKE(plain_dtype) && TAKE(plain_device) &&
                          TAKE(plain_stream) && TAKE(plain_scalar) && TAKE(accelerated_options);
#undef TAKE
    return complete ? Py_NewRef(Py_None) : NULL;
}

static PyObject *exception_class(Status status) {
    switch (status) {
    case STATUS_TYPE_ERROR: return PyExc_TypeError;
    case STATUS_VALUE_ERROR: return PyExc_ValueError;
    case STATUS_OUT_OF_MEMORY: return PyExc_MemoryError;
    case STATUS_UNAVAILABLE: return hooks.BackendUnavailable;
    default: return hooks.DeviceError;
    }
}

PyObject *raise_status(const char *function, Status status) {
    if (status == STATUS_RAISED) return NULL;
    return PyErr_Format(exception_class(status), "%s: %s", function, status_message());
}

Status fail_on_value(Status status, const char *name, PyObject *value, const char *expected) {
    PyErr_Clear();
    PyObject *shown = PyArray_DescrCheck(value) ? PyObject_Str(value) : PyObject_Repr(value);
    const char *text = shown ? PyUnicode_AsUTF8AndSize(shown, NULL) : NULL;
    status = text ? fail(status, "%s is %.120s, but it must be %s", name, text, expected)
                  : STATUS_RAISED;
    Py_XDECREF(shown);
    return status;
}

static PyArray_Descr *dtypes[TYPE_COUNT];

PyArray_Descr *dtype_of_type(Type type) {
    if (!dtypes[type]) {
        PyObject *module = PyImport_ImportModule(TYPES[type].in_numpy ? "numpy" : "ml_dtypes");
        PyObject *scalar_type = module ? PyObject_GetAttrString(module, type_name(type)) : NULL;
        if (scalar_type) PyArray_DescrConverter(scalar_type, &dtypes[type]);
        Py_XDECREF(scalar_type);
        Py_XDECREF(module);
    }
    return (PyArray_Descr *)Py_XNewRef((PyObject *)dtypes[type]);
}

static bool is_named(PyArray_Descr *dtype, const char *name) {
    PyObject *actual = PyType_GetName(dtype->typeobj);
    const bool same = actual && PyUnicode_CompareWithASCIIString(actual, name) == 0;
    Py_XDECREF(actual);
    return same;
}

static Type search_type_table(PyArray_Descr *dtype) {
    // The ml_dtypes types get their numbers at run time, and their kinds are not to be trusted.
    const bool in_numpy = dtype->type_num < NPY_USERDEF;
    for (Type type = 0; type < TYPE_COUNT; type++) {
        const TypeInfo *info = &TYPES[type];
        if (info->in_numpy != in_numpy || info->size != PyDataType_ELSIZE(dtype)) continue;
        if (in_numpy ? info->kind == dtype->kind
                     : type_is_of_arrays(type) && is_named(dtype, info->name))
            return type;
    }
    return TYPE_NONE;
}

Type type_of_dtype(PyArray_Descr *dtype) {
    static Type found[NPY_NTYPES_LEGACY]; // TYPE_BOOL, the first, is quick to find again
    if (dtype->type_num < 0 || dtype->type_num >= NPY_NTYPES_LEGACY)
        return search_type_table(dtype);
    if (found[dtype->type_num] == TYPE_BOOL) found[dtype->type_num] = search_type_table(dtype);
    return found[dtype->type_num];
}

Status parse_type(PyObject *value, const char *name, Type *type) {
    PyArray_Descr *dtype = NULL;
    // NumPy knows the names of ml_dtypes' types only once that has been imported.
    for (*type = 0; *type < TYPE_COUNT && PyUnicode_Check(value); ++*type) {
        if (!TYPES[*type].in_numpy && type_is_of_arrays(*type) && is_text(value, type_name(*type)))
            return STATUS_OK;
    }
    const bool is_numpys = PyArray_DescrCheck(value) || PyType_Check(value);
    PyObject *plain =
        is_numpys ? Py_NewRef(value) : PyObject_CallFunctionObjArgs(hooks.plain_dtype, value, NULL);
    TRY(raised_unless(plain));
    *type = PyArray_DescrConverter(plain, &dtype) ? type_of_dtype(dtype) : TYPE_NONE;
    Py_DECREF(plain);
    Py_XDECREF((PyObject *)dtype);
    if (*type != TYPE_NONE) return STATUS_OK;
    return fail_on_value(
        STATUS_TYPE_ERROR, name, value,
        "bool, an integer type, or a real or complex type no more precise than float64");
}

PyObject *tuple_of_integers(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

void list_append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}
