// The kernels of a mixture of experts, and of its gradient. See docs/internals/layers.md.
#include "gpu/kernels/sm90/rows.cuh"

GROUPED_VARIANTS(DEFINE_VARIANT)
