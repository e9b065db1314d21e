// A product that updates c in place must do all of that or none. Either it builds the result in a
// copy, and can be stopped at any time, or an interruption waits for its end.
#pragma once

#include "problem/problem.h"
#include "select/kernel.h"

// `gpu` is the one that multiplies, or NULL.
bool should_spare_c(const Problem *problem, const Choice *choice, const GpuTraits *gpu,
                    int threads);
