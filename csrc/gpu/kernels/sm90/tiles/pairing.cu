// The kernels of a gated layer. See docs/internals/layers.md.
#include "gpu/kernels/sm90/rows.cuh"

PAIRING_VARIANTS(DEFINE_VARIANT)
