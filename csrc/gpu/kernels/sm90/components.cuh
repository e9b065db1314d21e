// What the kernel does differently for a scheme's components.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/scheduler/persistent.cuh"
#include "gpu/kernels/sm90/block.cuh"
#include "gpu/ptx/wgmma.cuh"
#include "problem/formulas/components.h"

struct Steps {
    int first, count;
};

// Those of each tile. Digits that are all zeros are left out.
template <class Shape> __device__ __forceinline__ Steps steps_to_take(const Arguments &arguments) {
    if constexpr (Shape::MAINLOOP == Mainloop::OF_DIGITS) {
        const DigitRange digits = predicate_digits(&arguments.predicate);
        const int each = arguments.predicate.digit_depth / LINE_BYTES;
        return {digits.first * each, digits.count * each};
    }
    return {0, arguments.schedule.steps};
}

// Undoes the scaling of float16 components, for one warp's rows.
template <class Shape>
__device__ __forceinline__ void unscale(uint32_t (&accumulators)[Shape::ACCUMULATORS],
                                        const Arguments &arguments, uint32_t unit, unsigned warp) {
    Tile tile = find_tile<Shape>(arguments.schedule, unit);
    uint32_t matrix = tile.batch[2];
    arguments.schedule.slices.take(matrix);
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
    for (int i = 0; i < Shape::ACCUMULATORS; i++) {
        const int column = i / 4 * 8 % WARP + lane % 4 * 2 + i % 2;
        const int both =
            of_rows[i / 2 % 2] + __shfl_sync(ALL_LANES, of_columns[i / SUBTILE_WORDS], column);
        ptx::scale_by_power_of_two(accumulators[i], -both);
    }
}
