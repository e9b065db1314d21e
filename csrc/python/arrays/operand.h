// From whatever the caller passed to an array that C can read.
#pragma once

#include "problem/options.h"
#include "python/arrays/array.h"

// What the function that was called does with arrays that are more than their data.
typedef enum {
    REFUSE_SPECIAL, // masked elements and units are a TypeError
    DEFER_SPECIAL,  // they, and whatever overrides NumPy's functions, come back as None
} SpecialArrays;

// Both give a new reference to an ndarray or a DeviceArray that shares the value's memory where it
// has any, ready for use on the options' stream.
Status import_operand(const char *function, const char *name, PyObject *value,
                      const Options *options, SpecialArrays special, PyObject **array);
Status import_output(const char *function, PyObject *value, const Options *options,
                     SpecialArrays special, PyObject **array);

// Much quicker, but the array must not outlast the call. Leaves `*array` NULL for whatever must
// take those ways, which also word the refusals.
Status import_for_call(PyObject *value, PyObject **array);

// The rest take an imported array.
Status describe_array(PyObject *array, const char *name, View *view);
Status describe_output(PyObject *array, const char *name, View *view);

// TYPE_NONE if it is not in the type table.
Type array_element_type(PyObject *array);

// Tells the library of an array, or of NULL, that it is about to be written to.
static inline Status note_write(PyObject *foreign) {
    return foreign ? discard_result(PyObject_CallFunctionObjArgs(hooks.note_write, foreign, NULL))
                   : STATUS_OK;
}
