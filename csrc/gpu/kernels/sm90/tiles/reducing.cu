// The kernel of a search. See docs/internals/nearest.md.
#include "gpu/kernels/sm90/rows.cuh"

REDUCING_VARIANTS(DEFINE_VARIANT)
