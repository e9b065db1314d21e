// The scheduler of a kernel that starts a block for each tile and slice of K.
#pragma once

#include "gpu/kernels/grid.cuh"

template <int M, int N> struct OneTileScheduler {
    struct Tile {
        BatchIndex group;
        int64_t row, column, slice;
        bool exists; // a few blocks too many may start
    };

    struct KRange {
        int64_t begin;
        int depth;
    };

    static int64_t count_blocks(const ResultShape &shape) {
        return ceil_div(shape.m, M) * ceil_div(shape.n, N) * matrix_count(shape) * shape.slices;
    }

    // Blocks that run together walk down bands of tiles, so that they share operands in L2.
    __device__ static Tile own_tile(const ResultShape &shape) {
        constexpr int BAND = 8;
        const int64_t tiles_m = ceil_div(shape.m, M), tiles_n = ceil_div(shape.n, N);
        int64_t number = block_number();
        int64_t tile = take_digit(number, tiles_m * tiles_n);
        int64_t within_band = take_digit(tile, BAND * tiles_n);
        const int64_t band_top = tile * BAND;
        const int64_t down = take_digit(within_band, min(int64_t{BAND}, tiles_m - band_top));
        const BatchIndex group = BatchIndex::take(number, shape);
        return {group, (band_top + down) * M, within_band * N, number, number < shape.slices};
    }

    // Digits that are all zeros are left out.
    template <bool MAY_HAVE_DIGITS>
    __device__ static KRange k_range(const Launch &launch, const Tile &tile) {
        const Predicate &predicate = launch.predicate;
        if (MAY_HAVE_DIGITS && predicate.kind == PREDICATE_DIAGONAL) {
            const DigitRange digits = predicate_digits(&predicate);
            return {int64_t{digits.first} * predicate.digit_depth,
                    digits.count * predicate.digit_depth};
        }
        const int64_t begin = tile.slice * launch.slice_depth;
        return {begin, int(min(launch.k - begin, launch.slice_depth))};
    }
};
