// NumPy warns of the floating-point flags that its loop leaves on the calling thread. A GPU has
// none, so they are told from the values.
#pragma once

#include "problem/problem.h"

// Of a product that has run on host arrays: FE_OVERFLOW if finite operands gave anything else, and
// FE_INVALID if operands with no NaN gave one.
int float_errors_of(const Problem *problem, int threads);
