// Finds the cheapest GPU kernel and division for a product.
#pragma once

#include "core/choice.h"

// The choice has no kernel if none that the options allow can do it.
Choice search_gpu_kernels(const Problem *problem, const Options *options, const GpuTraits *gpu);

// The same for a tile of a product whose choice is `whole`. A tile with all of K gives the same
// bits.
Choice search_for_tile(const Problem *tile, const Options *options, const GpuTraits *gpu,
                       const Choice *whole, bool cuts_k);
