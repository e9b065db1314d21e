// Where a product runs, with which kernel, and in how many pieces of K.
#pragma once

#include "core/problem.h"

typedef struct {
    const Kernel *kernel;
    const char *reason;
    int64_t splits;      // pieces of K, whose sums the finish step adds in order
    int64_t split_depth; // K of each piece but the last
} Choice;

// Needs no description of the GPU, so that a product for the CPU never starts CUDA.
bool wants_gpu(const Problem *problem, const Options *options);

// `gpu` is NULL to choose for the CPU.
Status choose_kernel(Choice *choice, const Problem *problem, const Options *options,
                     const GpuTraits *gpu);
