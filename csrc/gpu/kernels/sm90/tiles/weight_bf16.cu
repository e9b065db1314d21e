// bfloat16 times a quantized weight.
#include "gpu/kernels/sm90/weight_only/kernel.cuh"

constexpr Kernel WGMMA_WEIGHT_BF16_KERNELS[] = {
    hopper_weight_only_row<nv_bfloat16, 256, 128>("wgmma_weight_bf16_256x128"),
    hopper_weight_only_row<nv_bfloat16, 128, 128>("wgmma_weight_bf16_128x128"),
    hopper_weight_only_row<nv_bfloat16, 64, 128>("wgmma_weight_bf16_64x128"),
    hopper_weight_only_row<nv_bfloat16, 32, 128>("wgmma_weight_bf16_32x128"),
    hopper_weight_only_row<nv_bfloat16, 16, 128>("wgmma_weight_bf16_16x128"),
    hopper_weight_only_row<nv_bfloat16, 16, 64>("wgmma_weight_bf16_16x64"),
    {},
};
