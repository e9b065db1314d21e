// The model by which a GPU kernel and its division are chosen.
#pragma once

#include "core/choice.h"

// All that the model knows of a product. Layouts are left out, so that they cannot change how K is
// split, and with it the result's bits.
typedef struct {
    int64_t m, n, k, batch;
    Arithmetic arithmetic;
    GpuTraits gpu;
} Workload;

// In a multiprocessor's cycles.
double predict_cycles(const Choice *choice, const Workload *work);
