// Plain loops in place of the kernels of a product from residues.
#pragma once

#include "gpu/launch.h"

Status launch_measure(const LinePass *job, void *stream);
Status launch_reduce(const LinePass *job, void *stream);
Status launch_prove(const ProductPass *job, void *stream);
Status launch_join(const ProductPass *job, void *stream);
Launcher launch_WMMA_RESIDUES;

// Whether a guarded launch has to make this element of the result.
bool is_wanted(const Launch *launch, int64_t matrix, int64_t row, int64_t column);
