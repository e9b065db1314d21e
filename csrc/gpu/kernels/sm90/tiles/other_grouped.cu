// Experts in float8, in float32, and with float16 sums.
#include "gpu/kernels/sm90/rows.cuh"

OTHER_GROUPED_VARIANTS(DEFINE_VARIANT)
