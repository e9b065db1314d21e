// float16 times a quantized weight.
#include "gpu/kernels/sm90/weight_only.cuh"

constexpr Kernel WGMMA_WEIGHT_F16_KERNELS[] = {
    hopper_weight_only_row<half, 128>("wgmma_weight_f16_128x128"),
    hopper_weight_only_row<half, 64>("wgmma_weight_f16_64x128"),
    hopper_weight_only_row<half, 32>("wgmma_weight_f16_32x128"),
    hopper_weight_only_row<half, 16>("wgmma_weight_f16_16x128"),
    {},
};
