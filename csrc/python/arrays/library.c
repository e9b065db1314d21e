#include "python/arrays/library.h"

// Asking Python would show in a small product's time, so the last class is remembered.
Status library_of(PyObject *array, Library *library) {
    static PyObject *last_class;
    static Library last;
    if (last_class == (PyObject *)Py_TYPE(array)) {
        *library = last;
        return STATUS_OK;
    }
    PyObject *fields = PyObject_CallFunctionObjArgs(hooks.result_rules, array, NULL);
    int keeps_bfloat16 = 0;
    const bool is_read = fields && PyArg_ParseTuple(fields, "OOp", &library->allocate,
                                                    &library->adopt, &keeps_bfloat16);
    Py_XDECREF(fields);
    TRY(raised_unless(is_read));
    if (library->allocate == Py_None) library->allocate = NULL;
    if (library->adopt == Py_None) library->adopt = NULL;
    library->keeps_bfloat16 = keeps_bfloat16;
    last = *library;
    PyObject *forgotten = last_class;
    last_class = Py_NewRef((PyObject *)Py_TYPE(array));
    Py_XDECREF(forgotten);
    return STATUS_OK;
}
