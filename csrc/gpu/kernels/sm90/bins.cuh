// The reducing epilogue. A thread makes estimates of its sums, and stores only the top of each bin,
// with no branch on the data.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/ptx/search.cuh"

constexpr int SIDE = SMALL_BIN; // a large bin is a square of them

__device__ __forceinline__ float with_low_bits(float value, uint32_t bits, uint32_t mask) {
    return __uint_as_float(ptx::replace_bits(__float_as_uint(value), mask, bits));
}

// Of value(0) to value(SIDE - 1), leaving out NaNs. The number of the best is in its low bits,
// times UNIT.
template <int UNIT, class Values> __device__ __forceinline__ BinTop top_of(const Values &value) {
    BinTop top = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
        const float numbered = with_low_bits(value(i), i * UNIT, (SIDE - 1) * UNIT);
        if (i > 0) top.runner_up = fmaxf(top.runner_up, ptx::min_nan(top.best, numbered));
        top.best = fmaxf(top.best, numbered);
    }
    return top;
}

// Any other value is in another row or another column than the best. So the tops of the rows'
// maxima and of the columns' give the square's, in two instructions for each value and not four.
template <class Values> __device__ __forceinline__ BinTop top_of_square(const Values &value) {
    const auto largest = [&](int first, int stride) {
        float result = value(first);
#pragma unroll
        for (int i = 1; i < SIDE; i++) result = fmaxf(result, value(first + i * stride));
        return result;
    };
    const BinTop of_rows = top_of<SIDE>([&](int row) { return largest(row * SIDE, 1); });
    const BinTop of_columns = top_of<1>([&](int column) { return largest(column, SIDE); });
    return {with_low_bits(of_rows.best, __float_as_uint(of_columns.best), SIDE - 1),
            fmaxf(of_rows.runner_up, of_columns.runner_up)};
}

template <int ACCUMULATORS> class BinReducer {
    static_assert(ACCUMULATORS == 2 * LARGE_BIN, "a thread has one of each of its two rows");

  public:
    __device__ explicit BinReducer(const Arguments &arguments) : arguments(arguments) {}

    // `place` is that of one warp's rows. The adjustments arrive while its tile is summed. Those
    // past the last point are NaN, which leaves their sums out.
    __device__ __forceinline__ void fetch(const TilePlace &place) {
        const DeviceEpilogue &epilogue = arguments.epilogue;
        const Matrices &row = multiplies() ? VECTOR_INPUT(epilogue, ROLE_WEIGHT_SCALE)
                                           : VECTOR_INPUT(epilogue, ROLE_BIAS);
        const int lane = ptx::read_lane();
        const int column = place.column;
        if (column != fetched_column) {
            const char *first = row.data + (column + lane % 4 * 2) * sizeof(float);
#pragma unroll
            for (int i = 0; i < LARGE_BIN / 2; i++)
                adjustments[i] = ptx::load_pair(first + i * 8 * sizeof(float));
        }
        fetched_column = column;
        const int own_row = place.row + lane / 4;
        const int bin = epilogue.bin_size == LARGE_BIN ? column / LARGE_BIN : column / SMALL_BIN;
        tops =
            epilogue.d.data + own_row * epilogue.d.row_stride + (bin + lane % 4) * sizeof(BinTop);
        rows_left = arguments.m - own_row;
    }

    // Each has a copy of the rest, so that its arithmetic fills the gaps between the comparisons.
    __device__ __forceinline__ void store(const uint32_t (&sums)[ACCUMULATORS]) const {
        if (multiplies()) return store_as(sums, [](float sum, float by) { return sum * by; });
        store_as(sums, [](float sum, float by) { return sum + by; });
    }

  private:
    const Arguments &arguments;
    float2 adjustments[LARGE_BIN / 2] = {};
    int fetched_column = -1;
    char *tops;    // of this thread's first row
    int rows_left; // from that on

    __device__ __forceinline__ bool multiplies() const {
        return arguments.epilogue.vectors & ROLE_BIT(ROLE_WEIGHT_SCALE);
    }

    template <class Adjust>
    __device__ __forceinline__ void store_as(const uint32_t (&sums)[ACCUMULATORS],
                                             const Adjust &adjust) const {
        const auto estimates_from = [&](int half, int first) {
            return [&, half, first](int i) {
                const int pair = (first + i) / 2;
                return adjust(__uint_as_float(sums[pair * 4 + 2 * half + i % 2]),
                              i % 2 ? adjustments[pair].y : adjustments[pair].x);
            };
        };
        const auto send = [&](int half, int number, BinTop top) {
            char *at = tops + 8 * half * arguments.epilogue.d.row_stride + 4 * number * sizeof top;
            ptx::store_pair_if(8 * half < rows_left, at, top.best, top.runner_up);
        };
        if (arguments.epilogue.bin_size == LARGE_BIN) {
#pragma unroll
            for (int half = 0; half < 2; half++)
                send(half, 0, top_of_square(estimates_from(half, 0)));
            return;
        }
#pragma unroll
        for (int i = 0; i < 2 * SIDE; i++)
            send(i % 2, i / 2, top_of<1>(estimates_from(i % 2, i / 2 * SMALL_BIN)));
    }
};
