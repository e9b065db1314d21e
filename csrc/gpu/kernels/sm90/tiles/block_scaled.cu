// Block float8: a weight with a scale for each 128 x 128, and an x with one for each 1 x 128.
#include "gpu/kernels/sm90/rows.cuh"

namespace {

template <int M, int N> constexpr Kernel block_scaled_row(const char *name) {
    Kernel row = hopper_row<HopperShape<M, N, Mainloop::BLOCK_SCALED>>(
        name, {TYPE_BIT(TYPE_E4M3), TYPE_F32, 1});
    row.algorithm = &BLOCK_SCALED;
    return row;
}

} // namespace

constexpr Kernel WGMMA_BLOCK_SCALED_KERNELS[] = {
    block_scaled_row<128, 256>("wgmma_block_fp8_128x256"),
    block_scaled_row<128, 128>("wgmma_block_fp8_128x128"),
    block_scaled_row<64, 64>("wgmma_block_fp8_64x64"),
    {},
};
