// What the private functions that are no products share.
#pragma once

#include "plan/plan.h"
#include "python/arguments.h"
#include "python/arrays/quantized.h"

typedef Status Operation(const char *function, Arguments arguments, const Options *options,
                         PyObject **result);

// The first value names the public function to blame, and the rest fit the signature.
PyObject *perform(Operation *operation, const Signature *signature, PyObject *const *values,
                  Py_ssize_t count, PyObject *names);

enum { MOST_ARRAYS = 1 + QUANTIZED_ARRAYS };

// The plan writes the first array, which may have been there before.
Status run_and_clear(const char *function, Plan *plan, const Options *options,
                     PyObject *const arrays[MOST_ARRAYS], PyObject **result);
