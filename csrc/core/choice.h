// Where a product runs, with which kernel, and how it is divided.
#pragma once

#include "core/problem.h"

typedef struct {
    const Kernel *kernel;
    Division division;   // with no planes at all if a GPU is given a K of 0
    int64_t plane_depth; // K of each plane but the last
    bool is_tuned;
} Choice;

// Needs no description of the GPU, so that a product for the CPU never starts CUDA.
bool wants_gpu(const Problem *problem, const Options *options);

// `gpu` is NULL to choose for the CPU.
Status choose_kernel(Choice *choice, const Problem *problem, const Options *options,
                     const GpuTraits *gpu);

const char *choice_reason(const Choice *choice, const Problem *problem, const Options *options);
