// What a tuned choice applies to, whether it is allowed, and how it carries over to other layouts.
#pragma once

#include "select/search.h"

// An activation counts alone, as it outweighs the vectors.
enum {
    TUNED_TRAITS = HAS_VECTORS | ACTIVATES | IS_REPRODUCIBLE | ALLOWS_FP16X3 | STORED_TRAITS |
    PAIRS | RAGGED_TRAITS
};

// A product as its caller sees it, in any layout. It has no padding, so that it can be compared as
// bytes.
typedef struct {
    int64_t m, n, k;
    int64_t batch; // of real products, or of experts
    const Kernel *named;
    BackendSet backends;
    int device;
    Type a, b, sum, result;
    int64_t traits; // of TUNED_TRAITS
} TuningKey;

// Beside the LAYOUT_TRAITS.
enum { IS_TRANSPOSED = 1 << 16 };

typedef struct {
    TuningKey key;
    int layout;    // in which it was timed
    Choice choice; // only its kernel and its partition
} TunedConfig;

// Leaves the choice empty.
TunedConfig tuning_describe(const Problem *problem, const Options *options, const GpuTraits *gpu,
                            int device);

// Whether a search could have come to its choice. Nothing about it is trusted.
bool tuning_admit(const TunedConfig *tuned, const GpuTraits *gpu);

// The tuned choice for a problem of its key, whose layout is `layout`. It has no kernel if it does
// not suit that problem.
Choice tuning_apply(const TunedConfig *tuned, int layout, const Problem *problem,
                    const Options *options, const GpuTraits *gpu);
