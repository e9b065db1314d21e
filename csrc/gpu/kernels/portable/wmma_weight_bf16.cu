// bfloat16 times a quantized weight.
#include "gpu/kernels/portable/weight_only.cuh"

constexpr Kernel WMMA_WEIGHT_BF16_KERNELS[] = {
    portable_weight_only_row<nv_bfloat16, 64>("wmma_weight_bf16_64x128", 740),
    portable_weight_only_row<nv_bfloat16, 16>("wmma_weight_bf16_16x128", 572),
    {},
};
