// tf32, summed in float32. The packing step has to round these operands, so it also makes them
// K-major.
#include "gpu/kernels/portable/wmma.cuh"

template <class Shape> constexpr Kernel tf32_row(const char *name, float rate) {
    return pipelined_row<MmaWarp<Shape, float, float>>(
        name, {BACKEND_WMMA, TYPE_BIT(TYPE_TF32), TYPE_NONE, TYPE_F32, K_MAJOR}, rate);
}

constexpr Kernel WMMA_TF32_KERNELS[] = {
    tf32_row<WideBlock>("wmma_tf32_128x256", 705),
    tf32_row<SquareBlock>("wmma_tf32_128x128", 358),
    tf32_row<SmallBlock>("wmma_tf32_64x64", 256),
    {},
};
