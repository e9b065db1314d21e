#include "python/arrays/packed_copies.h"

static PyObject *by_buffer;

PyObject *packed_copies_of(const Buffer *buffer) {
    if (!by_buffer) by_buffer = PyDict_New();
    if (!by_buffer) return NULL;
    return PyObject_CallMethod(by_buffer, "setdefault", "NN", PyLong_FromVoidPtr((void *)buffer),
                               PyDict_New());
}

void packed_copies_drop(const Buffer *buffer) {
    if (!buffer || !by_buffer || PyDict_Size(by_buffer) == 0) return;
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *key = PyLong_FromVoidPtr((void *)buffer);
    if (!key) packed_copies_drop_all(); // a stale copy must not survive
    if (key && PyDict_GetItem(by_buffer, key)) PyDict_DelItem(by_buffer, key);
    Py_XDECREF(key);
    PyErr_Restore(type, value, traceback);
}

bool packed_copies_drop_all(void) {
    const bool had_any = by_buffer && PyDict_Size(by_buffer) > 0;
    Py_CLEAR(by_buffer);
    return had_any;
}
