// The products of planes of residues. See docs/internals/residues.md.
#include "gpu/kernels/portable/wmma.cuh"
#include "gpu/kernels/residues/store.cuh"

template <class Shape> struct ResidueWarp : MmaWarp<Shape, int8_t, int8_t> {};

template <class Shape> constexpr bool MAY_BE_GUARDED<ResidueWarp<Shape>> = true;

template <class Shape>
__device__ __forceinline__ void
store_tile(ResidueWarp<Shape> &warp, SharedMemory<ResidueWarp<Shape>> & /*shared*/,
           const Launch &launch, const StorePlan & /*plan*/, const Tile &tile) {
    const Matrices &d = launch.epilogue.d;
    const Reducer reducer = reducer_of_plane(launch.verdicts.is_complex, int(tile.group.along[2]));
    const int64_t top = tile.row + warp_row<Shape>(), column = tile.column + warp_column<Shape>();
    char *to = tile.group.element(d, top, column);
    const int rows = min(launch.shape.m - top, Shape::M),
              columns = min(launch.shape.n - column, Shape::N);
#pragma unroll
    for (int i = 0; i < warp.DOWN; i++, to += STRIP_ROWS * d.row_stride) {
        store_residues(reinterpret_cast<const int32_t (&)[Shape::WARP_N / 2]>(warp.accumulators[i]),
                       reducer, to, d.row_stride, rows - i * STRIP_ROWS, columns);
    }
}

template <class Shape> constexpr Kernel residue_row(const char *name, Type type) {
    return on_residues(
        pipelined_row<ResidueWarp<Shape>>(
            name, {BACKEND_WMMA, TYPE_BIT(TYPE_I8), TYPE_NONE, TYPE_I32, K_MAJOR}, 0),
        type);
}

constexpr Kernel WMMA_RESIDUE_KERNELS[] = {
    residue_row<WideBlock>("wmma_residues_f32_128x256", TYPE_F32),
    residue_row<WideBlock>("wmma_residues_f64_128x256", TYPE_F64),
    residue_row<SquareBlock>("wmma_residues_f32_128x128", TYPE_F32),
    residue_row<SquareBlock>("wmma_residues_f64_128x128", TYPE_F64),
    {},
};
