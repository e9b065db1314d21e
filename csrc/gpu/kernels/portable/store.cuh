// The pipelined kernel's way from accumulators to the result.
#pragma once

#include "gpu/kernels/epilogue/complex.cuh"
#include "gpu/kernels/epilogue/fragment.cuh"
#include "gpu/kernels/portable/block_shape.cuh"
#include "gpu/kernels/portable/stage.cuh"
#include "gpu/kernels/scheduler/stream_k.cuh"
#include "gpu/ptx/cp_async.cuh"

// A Warp whose operands may have any strides needs an instantiation of its own for experts.
template <class Warp> struct Grouped : Warp {};

template <class Warp>
constexpr bool MAY_BE_GROUPED = !Warp::template Fetcher<typename Warp::TileA>::TAKES_ANY_STRIDES;
template <class Warp> constexpr bool MAY_BE_GROUPED<Grouped<Warp>> = true;

// An expert's range cannot lie along aligned lines, so a's layout rules one axis out.
template <class Warp> constexpr __host__ __device__ bool may_be_ragged(RaggedAxis axis) {
    if constexpr (Warp::template Fetcher<typename Warp::TileA>::TAKES_ANY_STRIDES) {
        return MAY_BE_GROUPED<Warp>;
    } else {
        return Warp::TileA::IS_K_MAJOR == (axis == RAGGED_ROWS);
    }
}

template <class Warp>
__device__ __forceinline__ int rows_from(int64_t row, const Tile &tile, const Launch &launch) {
    return min((may_be_ragged<Warp>(RAGGED_ROWS) ? end_row_of(tile, launch) : launch.shape.m) - row,
               Warp::Shape::M);
}

// A few rows of a warp's sums in shared memory. That hides which lane held which.
constexpr int STRIP_ROWS = 16;

template <class Sum, int COLUMNS> struct Strip {
    static constexpr int PITCH = COLUMNS + 8;
    alignas(32) Sum rows[STRIP_ROWS][PITCH];

    // From mma.sync's registers, for each 8 columns.
    __device__ void fill(const Sum (&accumulators)[COLUMNS / 8][4]) {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int j = 0; j < COLUMNS / 8; j++) {
            const int column = j * 8 + lane % 4 * 2;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                *reinterpret_cast<Vector<Sum, 2> *>(&rows[lane / 4 + 8 * half][column]) = {
                    accumulators[j][2 * half], accumulators[j][2 * half + 1]};
            }
        }
    }
};

struct StorePlan {
    bool is_direct, has_aligned_runs;
};

// Sums go straight from the registers to the result if the epilogue is linear, converts nothing,
// and treats the parts of a complex number alike.
template <class Warp> StorePlan plan_store(const Launch &launch) {
    using Sum = typename Warp::Sum;
    const DeviceEpilogue &epilogue = launch.epilogue;
    const auto holds_sums = [](Type type) {
        return type_size(type_part(type)) == sizeof(Sum) &&
               type_is_float(type_part(type)) == std::is_floating_point_v<Sum>;
    };
    const bool is_direct =
        Warp::RUN_BYTES > 0 && !epilogue.vectors && epilogue.activation == ACTIVATION_NONE &&
        holds_sums(epilogue.d.type) && holds_sums(epilogue.type) &&
        (!epilogue.c.data || holds_sums(epilogue.c.type)) && treats_parts_alike(launch);
    return {is_direct,
            is_direct && has_aligned_runs(launch, Warp::RUN_BYTES / type_size(epilogue.d.type))};
}

// With an access for each number of a run, every sector would be written several times over.
template <class Warp, class Sum, int COLUMNS>
__device__ __forceinline__ void store_realigned(const Warp &warp, Strip<Sum, COLUMNS> &strip,
                                                const DeviceEpilogue &epilogue,
                                                const FragmentPlace &place) {
    constexpr int WIDTH = COLUMNS < WARP ? COLUMNS : WARP, ACROSS = COLUMNS / WIDTH;
    const Offset own = {int(threadIdx.x % WARP / WIDTH), int(threadIdx.x % WIDTH)};
    const auto offset_of = [](int i) {
        return Offset{i / ACROSS * (WARP / WIDTH), i % ACROSS * WIDTH};
    };
#pragma unroll
    for (int index = 0; index < Warp::Shape::WARP_M / STRIP_ROWS; index++) {
        warp.spill(strip, index);
        __syncwarp();
        Sum sums[STRIP_ROWS * COLUMNS / WARP];
#pragma unroll
        for (int i = 0; i < STRIP_ROWS * COLUMNS / WARP; i++)
            sums[i] = strip.rows[own.rows + offset_of(i).rows][own.columns + offset_of(i).columns];
        __syncwarp();
        finish_fragment<1>(sums, epilogue,
                           place.moved(epilogue, {index * STRIP_ROWS + own.rows, own.columns}),
                           offset_of);
    }
}

template <class Warp>
__device__ __forceinline__ void
store_directly(Warp &warp, Strip<typename Warp::Sum, Warp::Shape::WARP_N> &strip,
               const Launch &launch, const StorePlan &plan, const Tile &tile) {
    using Shape = typename Warp::Shape;
    const DeviceEpilogue &epilogue = launch.epilogue;
    const int parts = Warp::TAKES_COMPLEX ? part_bits(launch.a) : 0;
    const int64_t row = (tile.row + warp_row<Shape>()) >> parts,
                  column = (tile.column + warp_column<Shape>()) >> parts;
    FragmentPlace place = {
        tile.group.element(epilogue.c, row, column),
        tile.group.element(epilogue.d, row, column) + tile.slice * launch.shape.slice_stride,
        {rows_from<Warp>(row, tile, launch), int(min(launch.shape.n - column, Shape::N))},
        plan.has_aligned_runs};
    if constexpr (Warp::TAKES_COMPLEX) {
        if (parts) return warp.finish_complex(epilogue, place);
    }
    if (!plan.has_aligned_runs) return store_realigned(warp, strip, epilogue, place);
    place.has_aligned_runs = true; // which the compiler has yet to see
    warp.finish(epilogue, place);
}

// Any other epilogue takes the sums through strips, so that it can be one short loop.

// The part of the result that a strip becomes. Each lane takes a run down one column, so that the
// warp's accesses coalesce at any alignment.
struct StripPlace {
    const Launch &launch;
    const Tile &tile;
    int64_t row, column; // of its first element
    int rows_left;       // in the result, as far as the tile goes

    __device__ ResultRun run_at(int down, int across, int length) const {
        const Matrices &c = launch.epilogue.c, &d = launch.epilogue.d;
        const int64_t i = row + down, j = column + across;
        return {c.data ? tile.group.element(c, i, j) : nullptr,
                tile.group.element(d, i, j) + tile.slice * launch.shape.slice_stride, c.row_stride,
                d.row_stride, j < launch.shape.n ? min(rows_left - down, length) : 0};
    }
};

template <class Sum, int COLUMNS>
__device__ __forceinline__ void finish_strip(const Strip<Sum, COLUMNS> &strip,
                                             const StripPlace &place) {
    constexpr int RUN = 8;
#pragma unroll 1
    for (int item = threadIdx.x % WARP; item < STRIP_ROWS / RUN * COLUMNS; item += WARP) {
        const int down = item / COLUMNS * RUN, across = item % COLUMNS;
        const ResultRun run = place.run_at(down, across, RUN);
        if (run.count <= 0) continue;
        Vector<Sum, RUN> sums;
#pragma unroll
        for (int i = 0; i < RUN; i++) sums.values[i] = strip.rows[down + i][across];
        finish_run(sums, FullInputs<RUN, sizeof(Sum) < 8>{{place.launch.epilogue, run},
                                                          place.tile.group,
                                                          place.row + down,
                                                          place.column + across});
    }
}

template <class Sum, int COLUMNS>
__device__ __forceinline__ void finish_complex_strip(const Strip<Sum, COLUMNS> &strip,
                                                     const StripPlace &place) {
    constexpr int RUN = 4;
    const int of_a = part_bits(place.launch.a), of_b = part_bits(place.launch.b);
    const int columns = COLUMNS >> of_b;
#pragma unroll 1
    for (int item = threadIdx.x % WARP; item < (STRIP_ROWS / RUN >> of_a) * columns; item += WARP) {
        const int down = (item << of_b) / COLUMNS * RUN, across = item & (columns - 1);
        const ResultRun run = place.run_at(down, across, RUN);
        Complex<Sum> sums[RUN];
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            sums[i] = combine_parts<Sum>(of_a, of_b, [&](int p, int q) {
                return strip.rows[((down + i) << of_a) + p][(across << of_b) + q];
            });
        }
        finish_complex_run<Sum>(sums, place.launch.epilogue, run);
    }
}

template <class Warp>
__device__ __forceinline__ void
store_by_strips(const Warp &warp, Strip<typename Warp::Sum, Warp::Shape::WARP_N> &strip,
                const Launch &launch, const Tile &tile) {
    using Shape = typename Warp::Shape;
    const int of_a = Warp::TAKES_COMPLEX ? part_bits(launch.a) : 0,
              of_b = Warp::TAKES_COMPLEX ? part_bits(launch.b) : 0;
    const int64_t row = (tile.row + warp_row<Shape>()) >> of_a;
    StripPlace place = {launch, tile, row, (tile.column + warp_column<Shape>()) >> of_b,
                        rows_from<Warp>(row, tile, launch)};
#pragma unroll 1
    for (int index = 0; index < Shape::WARP_M / STRIP_ROWS; index++) {
        // Registers cannot be indexed at run time, so each strip has its own few instructions.
#pragma unroll
        for (int constant = 0; constant < Shape::WARP_M / STRIP_ROWS; constant++) {
            if (constant == index) warp.spill(strip, constant);
        }
        __syncwarp();
        if (of_a + of_b == 0) {
            finish_strip(strip, place);
        } else if constexpr (Warp::TAKES_COMPLEX) {
            finish_complex_strip(strip, place);
        }
        __syncwarp();
        place.row += STRIP_ROWS >> of_a;
        place.rows_left -= STRIP_ROWS >> of_a;
    }
}

// So that the epilogue need not wait for device memory.
template <class Shape>
__device__ __forceinline__ void prefetch_c(const Launch &launch, const Tile &tile) {
    constexpr int BYTES_APART = 64;
    const Matrices &c = launch.epilogue.c;
    if (!c.data || c.extent != EXTENT_FULL || c.column_stride < 0 || c.column_stride > CHUNK_BYTES)
        return;
    const int of_a = part_bits(launch.a), of_b = part_bits(launch.b);
    const int rows = min(real_rows(launch) - tile.row, Shape::M) >> of_a,
              bytes = (min(real_columns(launch) - tile.column, Shape::N) >> of_b) * c.column_stride;
    const char *first = tile.group.element(c, tile.row >> of_a, tile.column >> of_b);
#pragma unroll 1
    for (int row = threadIdx.x / 4; row < rows; row += Shape::THREADS / 4) {
#pragma unroll 1
        for (int byte = threadIdx.x % 4 * BYTES_APART; byte < bytes; byte += 4 * BYTES_APART)
            ptx::prefetch_to_l2(first + row * c.row_stride + byte);
    }
}
