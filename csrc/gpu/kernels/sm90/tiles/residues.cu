// The products of planes of residues. See docs/internals/residues.md.
#include "gpu/kernels/sm90/rows.cuh"

namespace {

constexpr Kernel residue_row(const char *name, Type type) {
    return on_residues(hopper_row<HopperShape<128, 256, Mainloop::OF_RESIDUES>>(
                           name, {TYPE_BIT(TYPE_I8), TYPE_I32, 1}),
                       type);
}

} // namespace

constexpr Kernel WGMMA_RESIDUE_KERNELS[] = {
    residue_row("wgmma_residues_f32_128x256", TYPE_F32),
    residue_row("wgmma_residues_f64_128x256", TYPE_F64),
    {},
};
