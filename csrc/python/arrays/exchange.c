#include "python/arrays/exchange.h"

// Its functions return 0, or raise.
typedef struct Exchange {
    uint32_t major, minor;
    const struct Exchange *older;
    void *unused[3];
    int (*view_of)(void *array, Tensor *view); // may be NULL
    int (*current_work_stream)(int32_t device_kind, int32_t device_index, void **stream);
} Exchange;

static struct {
    PyObject *classes, *is_plain;
    const Exchange *table;
} trusted;

static const Exchange *find_exchange(PyObject *capsule) {
    static const char NAME[] = "dlpack_exchange_api";
    const Exchange *table =
        PyCapsule_IsValid(capsule, NAME) ? PyCapsule_GetPointer(capsule, NAME) : NULL;
    while (table && table->major != 1) table = table->older;
    return table;
}

PyObject *py_is_exchange_table(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return PyBool_FromLong(find_exchange(capsule) != NULL);
}

PyObject *py_current_work_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule = NULL;
    int device = 0;
    if (!PyArg_ParseTuple(arguments, "Oi", &capsule, &device)) return NULL;
    const Exchange *table = find_exchange(capsule);
    if (!table) return PyErr_Format(PyExc_TypeError, "DLPack: %R is no exchange table", capsule);
    void *stream = NULL;
    return table->current_work_stream(KIND_CUDA, device, &stream) == 0 ? PyLong_FromVoidPtr(stream)
                                                                       : NULL;
}

PyObject *py_trust_exchange(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *classes = NULL, *capsule = NULL, *is_plain = NULL;
    if (!PyArg_ParseTuple(arguments, "O!OO", &PyTuple_Type, &classes, &capsule, &is_plain))
        return NULL;
    const Exchange *table = find_exchange(capsule);
    if (table && table->view_of && !trusted.table) {
        trusted.classes = Py_NewRef(classes);
        trusted.is_plain = Py_NewRef(is_plain);
        trusted.table = table;
    }
    return Py_NewRef(Py_None);
}

bool exchange_is_trusted(PyObject *array) {
    for (Py_ssize_t i = 0; trusted.table && i < Py_SIZE(trusted.classes); i++) {
        if (Py_IS_TYPE(array, (PyTypeObject *)PyTuple_GetItem(trusted.classes, i))) return true;
    }
    return false;
}

Status exchange_view(PyObject *array, Tensor *view, bool *has_view) {
    *has_view = false;
    if (!exchange_is_trusted(array)) return STATUS_OK;
    PyObject *answer = PyObject_CallFunctionObjArgs(trusted.is_plain, array, NULL);
    const bool is_plain = answer == Py_True;
    TRY(discard_result(answer));
    *has_view = is_plain && trusted.table->view_of(array, view) == 0;
    if (!*has_view) PyErr_Clear();
    return STATUS_OK;
}

Status exchange_current_stream(int device, void **stream) {
    return raised_unless(trusted.table->current_work_stream(KIND_CUDA, device, stream) == 0);
}
