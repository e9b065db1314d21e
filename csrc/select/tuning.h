// What a tuned choice applies to, whether it is allowed, and how it carries over to other layouts.
#pragma once

#include "select/search.h"

// A product as its caller sees it, in any layout. It has no padding, so that it can be compared as
// bytes.
typedef struct {
    int64_t m, n, k, batch;
    const Kernel *named;
    BackendSet backends;
    int device;
    Type a, b, sum, result;
    int is_reproducible, allows_fp16x3;
} TuningKey;

// Beside the LayoutFlags that tell how the operands lie.
enum { IS_TRANSPOSED = 1 << 16 };

typedef struct {
    TuningKey subject;
    int layout; // in which it was timed
    Choice choice;
} TunedConfig;

// Leaves the choice empty.
TunedConfig tuning_describe(const Problem *problem, const Options *options, const GpuTraits *gpu,
                            int device);

// Completes a choice that has only a kernel and a partition. False unless a search could have come
// to it. Nothing about the winner is trusted.
bool tuning_admit(TunedConfig *winner, const GpuTraits *gpu);

// The winner's choice for a problem of its subject, whose layout is `layout`.
Choice tuning_apply(const TunedConfig *winner, int layout, const Problem *problem,
                    const Options *options, const GpuTraits *gpu);
