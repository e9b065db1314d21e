// All that selection knows of a product.
#pragma once

#include <assert.h>

#include "problem/problem.h"
#include "select/kernel.h"

typedef enum {
    A_STRADDLES = 1, // its lines do not start on cache lines
    B_STRADDLES = 2,
    B_IS_MN_MAJOR = 4,
    LAYOUT_TRAITS = A_STRADDLES | B_STRADDLES | B_IS_MN_MAJOR,
    HAS_VECTORS = 8,
    ACTIVATES = 16,
    IS_REPRODUCIBLE = 32,
    ALLOWS_FP16X3 = 64,
    NAMES_KERNEL = 128,
} Trait;

// It has no padding, so that it can be compared as bytes.
typedef struct {
    int64_t m, n, k;
    int64_t batch; // of real products
    int64_t traits;
    Arithmetic arithmetic;
    GpuTraits gpu;
} Workload;

static_assert(sizeof(Workload) == 5 * sizeof(int64_t) + sizeof(Arithmetic) + sizeof(GpuTraits),
              "it has padding");

Workload workload_of(const Problem *problem, const Options *options, const GpuTraits *gpu);

// Its LAYOUT_TRAITS stay as they are.
Workload workload_transposed(const Workload *work);

static inline EpilogueClass workload_epilogue_class(const Workload *work) {
    return work->traits & (HAS_VECTORS | ACTIVATES) ? EPILOGUE_FULL : EPILOGUE_LINEAR;
}

// Both count elements.
static inline double workload_operands(const Workload *work) {
    return (double)(work->m + work->n) * (double)work->k * (double)work->batch;
}

static inline double workload_results(const Workload *work) {
    return (double)work->m * (double)work->n * (double)work->batch;
}

double workload_blocks(const Workload *work, const Choice *choice);
