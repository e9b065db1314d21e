// The ways of multiplying a block. Each has a file of its own.
#pragma once

#include "cpu/driver.h"

typedef struct {
    // Whether it takes the product. It may swap the operands. Where its order of addition is not
    // the micro-kernel's, the shape alone must decide.
    bool (*takes)(Driver *driver);
    // Sets the driver's block sizes, and returns the scratch bytes that one thread needs.
    int64_t (*cut)(Driver *driver, int threads);
    void (*multiply)(Driver *driver, const Block *block);
} Method;

extern const Method WEIGHT_ONLY_DOTS, SMALL, DOT, THIN, BLOCKED;
