// The model by which a GPU kernel and its partition are chosen.
#pragma once

#include <assert.h>

#include "select/choice.h"

// How operands lie in memory, and what becomes of the sums, as far as that affects the choice.
typedef enum {
    A_STRADDLES = 1, // its lines do not start on cache lines
    B_STRADDLES = 2,
    B_IS_MN_MAJOR = 4,
    HAS_LAYER_TERMS = 8,
    IS_REPRODUCIBLE = 16,
    IS_LAYER = 32,
    ALLOWS_FP16X3 = 64,
} LayoutFlag;

// All that the model knows of a product. It has no padding, so that it can be compared as bytes.
typedef struct {
    int64_t m, n, k, batch, layout;
    Arithmetic arithmetic;
    GpuTraits gpu;
} Workload;

static_assert(sizeof(Workload) == 5 * sizeof(int64_t) + sizeof(Arithmetic) + sizeof(GpuTraits),
              "it has padding");

// In a multiprocessor's cycles.
double predict_cycles(const Choice *choice, const Workload *work);
