// int8 and uint8 in any pairing, summed exactly in int32.
#include "gpu/kernels/portable/wmma.cuh"

template <class Shape> Status launch_with_any_signs(const Launch *launch, void *stream) {
    constexpr Launcher *BY_SIGNS[2][2] = {
        {launch_pipelined<MmaWarp<Shape, int8_t, int8_t>>,
         launch_pipelined<MmaWarp<Shape, int8_t, uint8_t>>},
        {launch_pipelined<MmaWarp<Shape, uint8_t, int8_t>>,
         launch_pipelined<MmaWarp<Shape, uint8_t, uint8_t>>},
    };
    return BY_SIGNS[launch->a.type == TYPE_U8][launch->b.type == TYPE_U8](launch, stream);
}

template <class Shape> constexpr Kernel byte_row(const char *name, float rate) {
    return pipelined_row<MmaWarp<Shape, int8_t, int8_t>>(
        name, {BACKEND_WMMA, TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8), TYPE_NONE, TYPE_I32, K_MAJOR},
        rate, launch_with_any_signs<Shape>);
}

constexpr Kernel WMMA_I8_KERNELS[] = {
    byte_row<WideBlock>("wmma_i8_128x256", 2440),
    byte_row<SquareBlock>("wmma_i8_128x128", 1200),
    byte_row<SmallBlock>("wmma_i8_64x64", 745),
    on_digits(byte_row<SquareBlock>("wmma_i32_128x128", 1400), TYPE_I32),
    on_digits(byte_row<SquareBlock>("wmma_i64_128x128", 1400), TYPE_I64),
    {},
};
