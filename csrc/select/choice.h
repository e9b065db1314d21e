// Where a product runs, with which kernel, and how it is divided.
#pragma once

#include "problem/problem.h"

typedef struct {
    const Kernel *kernel;
    Partition partition; // with no slices at all if a GPU is given a K of 0
    int64_t slice_depth; // K of each slice but the last
    const char *reason;  // NULL unless it is one that the kernel and the options do not show
} Choice;

// Without a `gpu`, whether it would want the best that there could be. So most products for the CPU
// never start CUDA.
bool wants_gpu(const Problem *problem, const Options *options, const GpuTraits *gpu);

// `gpu` is NULL to choose for the CPU.
Status choose_kernel(Choice *choice, const Problem *problem, const Options *options,
                     const GpuTraits *gpu);

const char *choice_reason(const Choice *choice, const Problem *problem, const Options *options);
