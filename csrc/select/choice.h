// Where a product runs, with which kernel, and how it is divided.
#pragma once

#include "problem/problem.h"
#include "select/kernel.h"

// Without a `gpu`, whether it would want the best that there could be. So most products for the CPU
// never start CUDA.
bool wants_gpu(const Problem *problem, const Options *options, const GpuTraits *gpu);

// `gpu` is NULL to choose for the CPU.
Status choose_kernel(Choice *choice, const Problem *problem, const Options *options,
                     const GpuTraits *gpu);

const char *choice_reason(const Choice *choice, const Problem *problem, const Options *options);
