// The rows of select/algorithm.h. Each has a file of its own.
#pragma once

#include "select/algorithm.h"

// A kernel's row names one of these.
extern const Algorithm DIRECT, SPLIT_FLOATS, SPLIT_INTEGERS;

// These turn a product into others, whatever the kernel.
extern const Algorithm COMPLEX_PARTS;

static inline void algorithms_register(void) {
    static const Algorithm *const REDUCTIONS[] = {&COMPLEX_PARTS, NULL};
    algorithms_register_reductions(REDUCTIONS);
}
