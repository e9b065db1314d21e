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
    A_IS_COMPLEX = 256,
    B_IS_COMPLEX = 512,
    COMPLEX_TRAITS = A_IS_COMPLEX | B_IS_COMPLEX,
    IS_SYMMETRIC = 1024,
    READS_C = 2048,
    A_IS_MISALIGNED = 4096, // its pitch is no multiple of GPU_ALIGNMENT
    B_IS_MISALIGNED = 8192,
    // The type of a weight that a kernel could read as it is stored.
    STORED_AS_INT4 = 1 << 17,
    STORED_AS_INT8 = 1 << 18,
    STORED_AS_FLOAT8 = 1 << 19,
    STORED_TRAITS = STORED_AS_INT4 | STORED_AS_INT8 | STORED_AS_FLOAT8,
    HAS_GROUPS = 1 << 20,
    HAS_SEVERAL_GROUPS = 1 << 21, // in each row
    QUANTIZES_X = 1 << 22,        // in those groups
    REDUCES = 1 << 23,
    PAIRS = 1 << 24, // half of its columns are a gate's
    // A kernel without such an epilogue competes only if none has it.
    FUSING_TRAITS = REDUCES | PAIRS,
    HAS_RAGGED_ROWS = 1 << 25, // it is a batch of the experts that may have rows, with even shares
    HAS_RAGGED_K = 1 << 26,    // its K is that of all the experts
    RAGGED_TRAITS = HAS_RAGGED_ROWS | HAS_RAGGED_K,
    // The sums must not depend on these, so they only choose among kernels that round alike.
    LATE_TRAITS = LAYOUT_TRAITS | READS_C | A_IS_MISALIGNED | B_IS_MISALIGNED,
} Trait;

// It has no padding, so that it can be compared as bytes.
typedef struct {
    int64_t m, n; // a complex row or column counts twice
    int64_t k, batch;
    int64_t traits;
    Arithmetic arithmetic;
    GpuTraits gpu;
} Workload;

static_assert(sizeof(Workload) == 5 * sizeof(int64_t) + sizeof(Arithmetic) + sizeof(GpuTraits),
              "it has padding");

Workload workload_of(const Problem *problem, const Options *options, const GpuTraits *gpu);

// Its LATE_TRAITS stay as they are.
Workload workload_transposed(const Workload *work);

static inline EpilogueClass workload_epilogue_class(const Workload *work) {
    if (work->traits & REDUCES) return EPILOGUE_REDUCING;
    if (work->traits & PAIRS) return EPILOGUE_PAIRING;
    return work->traits & (HAS_VECTORS | ACTIVATES) ? EPILOGUE_FULL : EPILOGUE_LINEAR;
}

// The kernel's, for each class of epilogue.
static inline Launcher *const *workload_launchers(const Workload *work, const Kernel *kernel) {
    return kernel->gpu.launch[work->traits & HAS_RAGGED_ROWS ? RAGGED_ROWS
                              : work->traits & HAS_RAGGED_K  ? RAGGED_K
                                                             : RAGGED_NONE];
}

// From that of all its rows by one expert.
Workload workload_among_experts(Workload work, int64_t experts);

// That of each product, where no kernel reduces or pairs their sums.
Workload workload_unfused(const Workload *work);

// TYPE_NONE if no kernel could read its b as a stored weight.
static inline Type workload_stored_type(const Workload *work) {
    return work->traits & STORED_AS_INT4     ? TYPE_I4
           : work->traits & STORED_AS_INT8   ? TYPE_I8
           : work->traits & STORED_AS_FLOAT8 ? TYPE_E4M3
                                             : TYPE_NONE;
}

static inline Trait stored_as(Type type) {
    return type == TYPE_I4 ? STORED_AS_INT4 : type == TYPE_I8 ? STORED_AS_INT8 : STORED_AS_FLOAT8;
}

// Both count real numbers.
static inline double workload_operands(const Workload *work) {
    return (double)(work->m + work->n) * (double)work->k * (double)work->batch;
}

static inline double workload_results(const Workload *work) {
    const double sums = (double)work->m * (double)work->n * (double)work->batch;
    return (work->traits & COMPLEX_TRAITS) == COMPLEX_TRAITS ? sums / 2 : sums;
}

// Of each number that a kernel writes.
int workload_written_size(const Workload *work, const Choice *choice);

// That a kernel reads and writes at the least, if it reads operands of these sizes.
double workload_bytes(const Workload *work, const Choice *choice, int a_size, int b_size);

double workload_blocks(const Workload *work, const Choice *choice);
