// The scheduler of the portable kernels. Usually each block takes one tile of one slice of K.
//
// Where that would leave the last wave partly empty, one wave's tiles are each cut along K into a
// head and a tail (stream-K). Blocks start in the order of their numbers, as others end:
//   full waves | the heads, ever longer | the other tiles | the tails, ever shorter
// So the longest tail goes to the first place that is free, and all end together. A head hands its
// accumulators on, and its tail goes on from there, so no bit changes.
//
// With ragged rows, expert e's tiles take the rows of the grid from begin / M + e on. That leaves
// room for all of them, whatever the offsets, and a block finds its expert by bisection.
#pragma once

#include "gpu/kernels/scheduler/offsets.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

struct TileGrid {
    int64_t down, across, tiles; // all of them: of every matrix and slice
    int64_t first_cut;           // of the tiles
    int cut, steps;              // how many are, and the steps of each
    // Tiles that are cut at the same place stay abreast, and share operands in L2.
    int places;
};

struct Tile {
    BatchIndex group;
    int64_t row, column; // in real lines
    int64_t slice;
};

// The first row that it must not store.
__device__ __forceinline__ int64_t end_row_of(const Tile &tile, const Launch &launch) {
    if (launch.offsets.axis != RAGGED_ROWS) return launch.shape.m;
    return end_of_expert(launch.offsets, tile.group.along[EXPERT_AXIS]);
}

// What a block does of its tile.
struct WorkTile {
    int64_t tile;
    int first_step, end_step;
    int handoff; // its number, if the tile is cut
    bool exists, is_head;
};

template <int M, int N, int STEP> struct StreamKScheduler {
    static TileGrid lay_out(const Launch &launch) {
        constexpr int MOST_PLACES = 16;
        constexpr double NEGLIGIBLE = 0.02;
        const Offsets &offsets = launch.offsets;
        const int64_t down = ceil_div(real_rows(launch), M) +
                             (offsets.axis == RAGGED_ROWS ? offsets.experts : 0),
                      across = ceil_div(real_columns(launch), N);
        const int64_t tiles = down * across * matrix_count(launch.shape) * launch.shape.slices;
        const int wave = launch.stream_k.blocks;
        if (wave == 0 || wave >= tiles) return {down, across, tiles, tiles, 0, 0, 0};
        // The work ends after a whole number of the shortest heads.
        const double waves = double(tiles) / wave;
        int places = 1;
        while (places < MOST_PLACES && ceil(waves * places) / places > waves * (1 + NEGLIGIBLE))
            places++;
        const int64_t first_cut = max(int64_t(waves - LEAST_STREAMED_WAVES), int64_t{0}) * wave;
        return {down, across, tiles, first_cut, wave, int(ceil_div(launch.k, STEP)), places};
    }

    __device__ static WorkTile work_tile(const TileGrid &grid) {
        constexpr int TO_THE_END = INT32_MAX / STEP;
        const int64_t block = block_number();
        const bool is_tail = block >= grid.tiles;
        const int64_t handoff = block - (is_tail ? grid.tiles : grid.first_cut);
        if (handoff < 0 || handoff >= grid.cut) return {block, 0, TO_THE_END, 0, !is_tail, false};
        const int cut_at = int(handoff) * grid.places / grid.cut * grid.steps / grid.places;
        const int64_t tile = grid.first_cut + handoff;
        return is_tail ? WorkTile{tile, cut_at, TO_THE_END, int(handoff), true, false}
                       : WorkTile{tile, 0, cut_at, int(handoff), cut_at > 0, true};
    }

    // Blocks that run together walk down bands of tiles, so that they share operands in L2.
    __device__ static Tile place(const TileGrid &grid, const ResultShape &shape, int64_t number) {
        constexpr int BAND = 8;
        int64_t tile = take_digit(number, grid.down * grid.across);
        int64_t within_band = take_digit(tile, BAND * grid.across);
        const int64_t band_top = tile * BAND;
        const int64_t down = take_digit(within_band, min(int64_t{BAND}, grid.down - band_top));
        const BatchIndex group = BatchIndex::take(number, shape);
        return {group, (band_top + down) * M, within_band * N, number};
    }

    // Moves a tile from its row of the grid to its expert's rows. False if it has none. Every block
    // of the launch calls this.
    __device__ static bool find_rows(Tile &tile, const Launch &launch) {
        const Offsets &offsets = launch.offsets;
        if (offsets.axis != RAGGED_ROWS) return true;
        ptx::griddepcontrol_wait();
        const int warps = blockDim.x / WARP;
        clear_spare_rows(offsets, launch.epilogue, launch.shape.n,
                         block_number() * warps + threadIdx.x / WARP,
                         int64_t{gridDim.x} * gridDim.y * warps);
        const int64_t down = tile.row / M;
        const int64_t expert = tile.group.along[EXPERT_AXIS] = find_expert(
            offsets, [&](int64_t each) { return end_of_expert(offsets, each) / M + each >= down; });
        const int64_t begin = end_of_expert(offsets, expert - 1);
        tile.row = begin + (down - begin / M - expert) * M;
        return expert < offsets.experts && tile.row >= begin && tile.row < end_row_of(tile, launch);
    }

    __device__ static bool is_above_diagonal(const Tile &tile) {
        return tile.column >= tile.row + M;
    }

    struct KRange {
        int64_t begin;
        int depth;
    };

    // The finish step leaves out those slices of a ragged K.
    __device__ static bool is_empty_slice(const Tile &tile, const Launch &launch) {
        return launch.offsets.axis == RAGGED_K && tile.slice > 0 &&
               k_range<false, true>(launch, tile, {}).depth == 0;
    }

    // Digits that are all zeros are left out.
    template <bool MAY_HAVE_DIGITS, bool MAY_BE_RAGGED>
    __device__ static KRange k_range(const Launch &launch, const Tile &tile, const WorkTile &work) {
        const Predicate &predicate = launch.predicate;
        if (MAY_HAVE_DIGITS && predicate.kind == PREDICATE_DIAGONAL) {
            const DigitRange digits = predicate_digits(&predicate);
            return {int64_t{digits.first} * predicate.digit_depth,
                    digits.count * predicate.digit_depth};
        }
        const int64_t begin = tile.slice * launch.slice_depth;
        if (MAY_BE_RAGGED && launch.offsets.axis == RAGGED_K) {
            const int64_t expert = tile.group.along[EXPERT_AXIS];
            ptx::griddepcontrol_wait();
            const int64_t first = end_of_expert(launch.offsets, expert - 1) + begin;
            const int64_t left = end_of_expert(launch.offsets, expert) - first;
            return {left > 0 ? first : 0, int(min(max(left, int64_t{0}), launch.slice_depth))};
        }
        const int depth = min(launch.k - begin, min(launch.slice_depth, work.end_step * STEP));
        return {begin + work.first_step * STEP, depth - work.first_step * STEP};
    }
};

// A Warp's sums, on their way from a head to its tail. Warp::for_each_state(act) calls `act` with
// each of its STATE numbers.
template <class Warp> struct Handoff {
    static constexpr int THREADS = Warp::Shape::THREADS;
    static constexpr int BYTES = Warp::STATE * THREADS * sizeof(typename Warp::Sum);

    __device__ static void give(const StreamK &stream_k, int number, Warp &warp) {
        auto *to = own(stream_k, number);
        warp.for_each_state([&](auto &sum) {
            __stcg(to, typename Warp::Sum(sum));
            to += THREADS;
        });
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) flag(stream_k, number) = READY;
    }

    __device__ static void take(const StreamK &stream_k, int number, Warp &warp) {
        if (threadIdx.x == 0) {
            while (flag(stream_k, number) != READY) __nanosleep(100);
            flag(stream_k, number) = 0;
        }
        __threadfence();
        __syncthreads();
        const auto *from = own(stream_k, number);
        warp.for_each_state([&](auto &sum) {
            sum = __ldcg(from);
            from += THREADS;
        });
    }

  private:
    // Clearing the flags first would take as long as a small product's last wave. So they hold
    // whatever the workspace did, and this is 64 random bits, which their reader takes away again.
    static constexpr uint64_t READY = 0x7FF4C1D63A9E58B7;

    __device__ static volatile uint64_t &flag(const StreamK &stream_k, int number) {
        return stream_k.flags[number];
    }

    __device__ static typename Warp::Sum *own(const StreamK &stream_k, int number) {
        return reinterpret_cast<typename Warp::Sum *>(stream_k.states + number * BYTES) +
               threadIdx.x;
    }
};
