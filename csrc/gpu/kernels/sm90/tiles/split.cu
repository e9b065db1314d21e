// The kernels behind the algorithms that split their operands. A rate counts the wide type's
// multiply-adds, with all its components.
#include "gpu/kernels/sm90/rows.cuh"

namespace {

template <int M, int N> constexpr Kernel split_row(const char *name, Type component, int products) {
    Kernel row = hopper_row<HopperShape<M, N, Mainloop::OF_COMPONENTS>>(
        name, {TYPE_BIT(TYPE_F32), TYPE_F32, 2});
    row.packed_type = component;
    row.rate /= float(products);
    row.algorithm = &SPLIT_FLOATS;
    row.gpu.stages_per_step = FLOAT_COMPONENTS(component);
    return row;
}

template <int M, int N> constexpr Kernel digits_row(const char *name, Type type) {
    return on_digits(
        hopper_row<HopperShape<M, N, Mainloop::OF_DIGITS>>(name, {TYPE_BIT(TYPE_I8), TYPE_I32, 1}),
        type);
}

} // namespace

constexpr Kernel WGMMA_SPLIT_KERNELS[] = {
    split_row<128, 192>("wgmma_f32_128x192", TYPE_BF16, 6),
    split_row<128, 128>("wgmma_f32_128x128", TYPE_BF16, 6),
    split_row<128, 192>("wgmma_fp16x3_128x192", TYPE_F16, 3),
    split_row<128, 128>("wgmma_fp16x3_128x128", TYPE_F16, 3),
    digits_row<128, 256>("wgmma_i32_128x256", TYPE_I32),
    digits_row<64, 128>("wgmma_i32_64x128", TYPE_I32),
    digits_row<128, 256>("wgmma_i64_128x256", TYPE_I64),
    digits_row<64, 128>("wgmma_i64_64x128", TYPE_I64),
    {},
};
