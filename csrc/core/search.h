// Finds the cheapest GPU kernel and division for a product.
#pragma once

#include "core/choice.h"

// The choice has no kernel if none that the options allow can do it.
Choice search_gpu_kernels(const Problem *problem, const Options *options, const GpuTraits *gpu);
