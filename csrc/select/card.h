// What a card can do at most, by its specification. The kernel table's rates are Hopper's.
#pragma once

#include "select/kernel.h"

// Multiply-adds a cycle on one multiprocessor, without narrow types' tensor cores.
double ordinary_rate(const GpuTraits *gpu, Type sum);

// The same for int8, on tensor cores.
double byte_rate(const GpuTraits *gpu);

// Of device memory, for all multiprocessors.
double bytes_per_cycle(const GpuTraits *gpu);
