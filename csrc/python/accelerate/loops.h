// Puts tcgemm in the place of numpy.matmul's loops. That rebinds no name, so it reaches every
// library, and leaves the rules for types, layouts and overrides to NumPy.
#pragma once

#include "python/arguments.h"

// Both take the options. Later, a failure only sends a product elsewhere, so a mistake must show
// here.
PyObject *py_check_acceleration(FASTCALL_PARAMETERS);

// If the loops are replaced already, it only changes the options.
PyObject *py_replace_loops(FASTCALL_PARAMETERS);

PyObject *py_restore_loops(PyObject *module, PyObject *unused);
