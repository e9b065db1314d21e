// The way out for a tile that needs c, or whose result has any strides and alignment.
#pragma once

#include "gpu/kernels/epilogue/layer.cuh"
#include "gpu/kernels/scheduler/persistent.cuh"
#include "gpu/kernels/sm90/subtile.cuh"

// Finishes accumulators that are float32 or int32, whichever this launch has. A layer's are float32
// by now.
template <bool IS_LAYER>
__device__ __forceinline__ void finish_words(const Arguments &arguments,
                                             const Vector<uint32_t, WARP_ROWS> &words,
                                             const ResultRun &run) {
    if (!IS_LAYER && arguments.has_integer_sums) {
        finish_run(arguments.epilogue, words, run);
    } else {
        Vector<float, WARP_ROWS> accumulators;
#pragma unroll
        for (int i = 0; i < WARP_ROWS; i++)
            accumulators.values[i] = __uint_as_float(words.values[i]);
        if constexpr (IS_LAYER) activate(arguments.epilogue.layer.activation, accumulators);
        finish_run(arguments.epilogue, accumulators, run);
    }
}

// Each lane takes one column of a subtile, so that the warp's accesses coalesce at any alignment.
template <bool IS_LAYER, int ACCUMULATORS>
__device__ __forceinline__ void finish_warp_tile(const uint32_t (&accumulators)[ACCUMULATORS],
                                                 const Tile &tile, const Arguments &arguments,
                                                 SubtileRows buffer) {
    const Matrices &c = arguments.epilogue.c, &d = arguments.epilogue.d;
    const int lane = buffer.lane;
    const int columns = min(arguments.n - tile.column, 2 * ACCUMULATORS);
    ResultRun run = {tile.element(c, 0, lane), tile.element(d, 0, lane), c.row_stride, d.row_stride,
                     arguments.m - tile.row};
#pragma unroll 1
    for (int first = 0; first < columns; first += WARP) {
        // Registers cannot be indexed at run time, so each subtile has its own few instructions.
#pragma unroll
        for (int word = 0; word < ACCUMULATORS; word += SUBTILE_WORDS) {
            if (2 * word == first)
                buffer.write_words(&accumulators[word], min(ACCUMULATORS - word, SUBTILE_WORDS));
        }
        __syncwarp();
        Vector<uint32_t, WARP_ROWS> column;
#pragma unroll
        for (int row = 0; row < WARP_ROWS; row++)
            column.values[row] = ptx::load_word(buffer.at(row, 4 * lane));
        __syncwarp();
        // Where c is also the result, to finish an element twice would be wrong.
        if (first + lane >= tile.repeated_columns && first + lane < columns)
            finish_words<IS_LAYER>(arguments, column, run);
        run.c += WARP * c.column_stride;
        run.d += WARP * d.column_stride;
    }
}
