// What every file of the binding needs: Python, NumPy, and the way from a Status to an exception.
#pragma once

#include <Python.h>

// From Python 3.12 on, these take no reference, even for the stable ABI of 3.11, which needs one.
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PY_ARRAY_UNIQUE_SYMBOL tcgemm_numpy_api
#ifndef OWNS_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "base/status.h"
#include "base/types.h"

// The parts of the package that are better said in Python. See tcgemm/_hooks.py.
typedef struct {
    PyObject *DeviceArray, *BackendUnavailable, *DeviceError;
    PyObject *option_defaults, *as_operand, *as_output, *check_int8, *matmul_loop, *numpy_matmul,
        *in_numpys_type, *log_plan;
    PyObject *make_reporter, *Quantized, *load_tuned, *accelerated_options;
    PyObject *current_streams, *note_write, *check_labels, *check_labels_for_numpy;
    PyObject *result_rules, *plain_dtype, *plain_device, *plain_stream, *plain_scalar;
} Hooks;

extern Hooks hooks;

PyObject *py_connect(PyObject *module, PyObject *source);

// Raises the exception for a failed status, as "function: message", and returns NULL.
PyObject *raise_status(const char *function, Status status);

static inline Status raised_unless(bool succeeded) { return succeeded ? STATUS_OK : STATUS_RAISED; }

static inline bool is_text(PyObject *value, const char *text) {
    return PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, text) == 0;
}

// For a call made only for its effect.
static inline Status discard_result(PyObject *result) {
    const Status status = raised_unless(result != NULL);
    Py_XDECREF(result);
    return status;
}

// Fails with "name is <repr of value>, but it must be <expected>".
Status fail_on_value(Status status, const char *name, PyObject *value, const char *expected);

// TYPE_NONE for a dtype that is not in the type table.
Type type_of_dtype(PyArray_Descr *dtype);

// The same, from anything that numpy.dtype takes or from another library's type, but an unknown
// type is an error.
Status parse_type(PyObject *value, const char *name, Type *type);

// A new reference.
PyArray_Descr *dtype_of_type(Type type);

PyObject *tuple_of_integers(const int64_t *values, int count);

// Steals `item`, which may be NULL. Clears the list if anything fails.
void list_append(PyObject **list, PyObject *item);

// Runs `statement` while other Python threads may.
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *paused = PyEval_SaveThread();                                               \
        statement;                                                                                 \
        PyEval_RestoreThread(paused);                                                              \
    } while (0)
