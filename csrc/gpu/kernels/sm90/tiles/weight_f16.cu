// float16 times a quantized weight.
#include "gpu/kernels/sm90/weight_only/kernel.cuh"

constexpr Kernel WGMMA_WEIGHT_F16_KERNELS[] = {
    hopper_weight_only_row<half, 256, 128>("wgmma_weight_f16_256x128"),
    hopper_weight_only_row<half, 128, 128>("wgmma_weight_f16_128x128"),
    hopper_weight_only_row<half, 64, 128>("wgmma_weight_f16_64x128"),
    hopper_weight_only_row<half, 32, 128>("wgmma_weight_f16_32x128"),
    hopper_weight_only_row<half, 16, 128>("wgmma_weight_f16_16x128"),
    hopper_weight_only_row<half, 16, 64>("wgmma_weight_f16_16x64"),
    {},
};
