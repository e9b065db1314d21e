// What the core needs of a Library, a row of tcgemm/_array/libraries.py.
#pragma once

#include "python/bridge.h"

typedef struct {
    PyObject *allocate, *adopt; // or NULL
    bool keeps_bfloat16;
} Library;

// The references are borrowed from a row that is kept for good.
Status library_of(PyObject *array, Library *library);
