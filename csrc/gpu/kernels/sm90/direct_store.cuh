// The way out for a result or a c that TMA cannot move. The tensor cores wait for it.
#pragma once

#include "gpu/kernels/epilogue/strided.cuh"
#include "gpu/kernels/scheduler/persistent.cuh"
#include "gpu/kernels/sm90/subtile.cuh"

// After the activation, all that is left of the epilogue is a c that was not loaded by TMA.
struct UnstagedInputs : LinearInputs<WARP_ROWS> {
    bool has_c;

    __device__ static constexpr bool has_alpha() { return false; }

    template <class Number, class Action> __device__ void for_each_c(const Action &act) const {
        if (has_c) LinearInputs::for_each_c<Number>(act);
    }
};

using Column = Vector<uint32_t, WARP_ROWS>;

// A lane's own, of the warp's rows of a subtile of words.
template <int COUNT>
__device__ __forceinline__ Column own_column(const uint32_t (&values)[COUNT], int subtile,
                                             const SubtileRows &buffer) {
    // Registers cannot be indexed at run time, so each subtile has its own few instructions.
#pragma unroll
    for (int word = 0; word < COUNT; word += 4) {
        if (word / SUBTILE_WORDS == subtile)
            buffer.write_words(word % SUBTILE_WORDS / 4, &values[word]);
    }
    __syncwarp();
    Column column;
#pragma unroll
    for (int row = 0; row < WARP_ROWS; row++)
        column.values[row] = ptx::load_word(buffer.at(row, 4 * buffer.lane));
    __syncwarp();
    return column;
}

__device__ __forceinline__ void copy_as_floats(float (&to)[WARP_ROWS], const Column &column) {
#pragma unroll
    for (int row = 0; row < WARP_ROWS; row++) to[row] = __uint_as_float(column.values[row]);
}

// `place` is that of one warp's rows. Each lane takes one column of a subtile, so that the warp's
// accesses coalesce at any alignment.
template <EpilogueClass CLASS, bool MAY_BE_INTEGERS, int COUNT>
__device__ __forceinline__ void store_directly(const uint32_t (&values)[COUNT],
                                               const TilePlace &place, const Arguments &arguments,
                                               SubtileRows buffer) {
    const Matrices &c = arguments.epilogue.c, &d = arguments.epilogue.d;
    const int lane = buffer.lane;
    constexpr int WEIGHTS = CLASS == EPILOGUE_PAIRING ? 2 : 1; // whose values alternate in parts
    const int columns = min(arguments.n - place.column, 2 * COUNT / WEIGHTS);
    ResultRun run = {place.element(c, 0, lane), place.element(d, 0, lane), c.row_stride,
                     d.row_stride, place.end_row - place.row};
    const UnstagedInputs inputs = {{arguments.epilogue, run}, !arguments.loads_c};
#pragma unroll 1
    for (int first = 0; first < columns; first += WARP) {
        const Column column = own_column(values, first / WARP * WEIGHTS, buffer);
        Column of_gate;
        if constexpr (WEIGHTS > 1) of_gate = own_column(values, first / WARP * WEIGHTS + 1, buffer);
        // Where c is also the result, to finish an element twice would be wrong.
        if (first + lane >= place.repeated_columns && first + lane < columns) {
            if (MAY_BE_INTEGERS && arguments.epilogue.type == TYPE_I32) {
                finish_run_in<uint32_t>(column, inputs);
            } else {
                float numbers[WARP_ROWS];
                copy_as_floats(numbers, column);
                if constexpr (CLASS == EPILOGUE_PAIRING) {
                    float gates[WARP_ROWS];
                    copy_as_floats(gates, of_gate);
                    apply_gate(arguments.epilogue.activation, numbers, gates, inputs);
                } else if constexpr (CLASS == EPILOGUE_FULL) {
                    inputs.store_preactivation(numbers);
                    activate(arguments.deferred_activation, numbers);
                }
                apply_epilogue(arguments.epilogue, numbers, inputs);
                inputs.store(numbers);
            }
        }
        run.c += WARP * c.column_stride;
        run.d += WARP * d.column_stride;
    }
}
