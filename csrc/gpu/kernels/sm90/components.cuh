// What the kernel does differently for a scheme's terms.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/scheduler/persistent.cuh"
#include "gpu/kernels/sm90/block.cuh"
#include "problem/formulas/components.h"

struct Steps {
    int first, count;
};

// Those of each tile. Slices that are all zeros are left out.
template <class Shape> __device__ __forceinline__ Steps steps_to_take(const Arguments &arguments) {
    if constexpr (Shape::SUMMING == Summing::OF_SLICES) {
        const SliceRange slices = gate_slices(&arguments.gate);
        const int each = arguments.gate.slice_depth / LINE_BYTES;
        return {slices.first * each, slices.count * each};
    }
    return {0, arguments.schedule.steps};
}

// Undoes the scaling of float16 terms, for one warp's rows.
template <class Shape>
__device__ __forceinline__ void unscale(uint32_t (&sums)[Shape::SUMS], const Arguments &arguments,
                                        uint32_t unit, unsigned warp) {
    Tile tile = find_tile<Shape>(arguments.schedule, unit);
    uint32_t matrix = tile.batch[2];
    arguments.schedule.planes.take(matrix);
    tile.batch[2] = matrix;
    const int lane = ptx::read_lane();
    const auto shift = [&](Role operand, int line, int lines) {
        const char *first = tile.matrix().element(arguments.largest[operand], 0, 0);
        return float16_shift(read_global<float>(first + min(line, lines - 1) * sizeof(float)));
    };
    const int row = tile.row + warp * WARP_ROWS + lane / 4;
    const int of_rows[] = {shift(ROLE_A, row, arguments.m), shift(ROLE_A, row + 8, arguments.m)};
    int of_columns[Shape::N / WARP];
#pragma unroll
    for (int i = 0; i < Shape::N / WARP; i++)
        of_columns[i] = shift(ROLE_B, tile.column + i * WARP + lane, arguments.n);
#pragma unroll
    for (int i = 0; i < Shape::SUMS; i++) {
        const int column = i / 4 * 8 % WARP + lane % 4 * 2 + i % 2;
        const int both =
            of_rows[i / 2 % 2] + __shfl_sync(ALL_LANES, of_columns[i / CHUNK_WORDS], column);
        ptx::scale_by_power_of_two(sums[i], -both);
    }
}
