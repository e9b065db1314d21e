// The reducing epilogue. A thread makes estimates of its sums, and stores only the top of each bin,
// with no branch on the data and nothing kept from tile to tile.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/ptx/in_place.cuh"
#include "gpu/ptx/search.cuh"

constexpr int SIDE = SMALL_BIN; // a large bin is a square of them

__device__ __forceinline__ float with_low_bits(float value, uint32_t bits, uint32_t mask) {
    return __uint_as_float((__float_as_uint(value) & ~mask) | (bits & mask));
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
    // The adjustments arrive while the tile is summed. Those past the last point are NaN, which
    // leaves their sums out.
    __device__ __forceinline__ BinReducer(const Arguments &arguments, const TilePlace &place)
        : arguments(arguments) {
        const Matrices &row = multiplies() ? VECTOR_INPUT(arguments.epilogue, ROLE_WEIGHT_SCALE)
                                           : VECTOR_INPUT(arguments.epilogue, ROLE_BIAS);
        const char *first = row.data + (place.column + ptx::read_lane() % 4 * 2) * sizeof(float);
#pragma unroll
        for (int i = 0; i < LARGE_BIN / 2; i++)
            adjustments[i] = ptx::load_pair(first + i * 8 * sizeof(float));
    }

    // `place` is that of one warp's rows.
    __device__ __forceinline__ void store(uint32_t (&sums)[ACCUMULATORS],
                                          const TilePlace &place) const {
        if (place.row >= arguments.m || place.column >= arguments.n) return;
        adjust(sums);
        const int lane = ptx::read_lane();
        const DeviceEpilogue &epilogue = arguments.epilogue;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = place.row + lane / 4 + 8 * half;
            const auto estimate = [&](int position) {
                return __uint_as_float(sums[position / 2 * 4 + 2 * half + position % 2]);
            };
            const auto send = [&](int bin, BinTop top) {
                char *at = epilogue.d.data + row * epilogue.d.row_stride;
                if (row < arguments.m)
                    write_global(at + (bin + lane % 4) * sizeof top,
                                 make_float2(top.best, top.runner_up));
            };
            if (epilogue.bin_size == LARGE_BIN) {
                send(place.column / LARGE_BIN, top_of_square(estimate));
                continue;
            }
#pragma unroll
            for (int first = 0; first < LARGE_BIN; first += SMALL_BIN) {
                send((place.column + 4 * first) / SMALL_BIN,
                     top_of<1>([&](int i) { return estimate(first + i); }));
            }
        }
    }

  private:
    const Arguments &arguments;
    float2 adjustments[LARGE_BIN / 2];

    __device__ __forceinline__ bool multiplies() const {
        return arguments.epilogue.vectors & ROLE_BIT(ROLE_WEIGHT_SCALE);
    }

    __device__ __forceinline__ void adjust(uint32_t (&sums)[ACCUMULATORS]) const {
        const auto of = [&](int i) { return i % 2 ? adjustments[i / 4].y : adjustments[i / 4].x; };
        if (multiplies()) {
#pragma unroll
            for (int i = 0; i < ACCUMULATORS; i++) ptx::multiply(sums[i], of(i));
        } else {
#pragma unroll
            for (int i = 0; i < ACCUMULATORS; i++)
                ptx::add_as_floats(sums[i], __float_as_uint(of(i)));
        }
    }
};
