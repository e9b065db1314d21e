// float16, summed in float32.
#include "gpu/kernels/portable/wmma.cuh"

constexpr Kernel WMMA_F16_KERNELS[] = {
    wmma_row<WideBlock, half, float>("wmma_f16_128x256", TYPE_F16, TYPE_F32, 1410),
    wmma_row<SquareBlock, half, float>("wmma_f16_128x128", TYPE_F16, TYPE_F32, 715),
    wmma_row<SmallBlock, half, float>("wmma_f16_64x64", TYPE_F16, TYPE_F32, 513),
    {},
};
