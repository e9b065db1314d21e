// float16 times a quantized weight.
#include "gpu/kernels/portable/weight_only.cuh"

constexpr Kernel WMMA_WEIGHT_F16_KERNELS[] = {
    portable_weight_only_row<half, 64>("wmma_weight_f16_64x128", 740),
    portable_weight_only_row<half, 16>("wmma_weight_f16_16x128", 572),
    {},
};
