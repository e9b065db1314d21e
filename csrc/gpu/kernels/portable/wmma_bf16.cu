// bfloat16, summed in float32.
#include "gpu/kernels/portable/wmma.cuh"

constexpr Kernel WMMA_BF16_KERNELS[] = {
    wmma_row<WideBlock, nv_bfloat16, float>("wmma_bf16_128x256", TYPE_BF16, TYPE_F32, 1410),
    wmma_row<SquareBlock, nv_bfloat16, float>("wmma_bf16_128x128", TYPE_BF16, TYPE_F32, 715),
    wmma_row<SmallBlock, nv_bfloat16, float>("wmma_bf16_64x64", TYPE_BF16, TYPE_F32, 513),
    {},
};
