// float16, summed in float16.
#include "gpu/kernels/portable/wmma.cuh"

constexpr Kernel WMMA_F16_SUM16_KERNELS[] = {
    wmma_row<SquareBlock, half, half>("wmma_f16_sum16_128x128", TYPE_F16, TYPE_F16, 715),
    wmma_row<SmallBlock, half, half>("wmma_f16_sum16_64x64", TYPE_F16, TYPE_F16, 513),
    {},
};
