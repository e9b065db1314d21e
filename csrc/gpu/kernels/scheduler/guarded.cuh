// A PersistentScheduler for a guarded launch. Where that has only some of the tiles, a kernel first
// lists their units, so that the clusters still share them evenly.
#pragma once

#include "gpu/kernels/scheduler/persistent.cuh"
#include "gpu/kernels/scheduler/verdicts.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

struct TileFilter {
    Verdicts verdicts;
    int m, n;        // of the result
    int column_bits; // log2 of the launch's columns to one of those
};

constexpr int LISTING_THREADS = WARP * WARP;

template <int M, int N>
__device__ bool has_work(uint32_t unit, const Schedule &schedule, const Guard &guard,
                         const TileFilter &filter) {
    using Tile = typename PersistentScheduler<M, N>::Tile;
    const TilePlace first = Tile{schedule, {}, unit}.place_of({0, 0, 0});
    const Matrices &verdicts = filter.verdicts.bytes;
    const int row = first.row + first.repeated_rows, column = first.column + first.repeated_columns;
    return has_tile_for(guard, first.matrix().element(verdicts, 0, 0), verdicts.row_stride,
                        proof_tiles_of(row, schedule.cluster.m * M, filter.m),
                        proof_tiles_of(column >> filter.column_bits,
                                       schedule.cluster.n * N >> filter.column_bits, filter.n));
}

// One block writes how many units have work, and then those, in order.
template <int M, int N>
__global__ void __launch_bounds__(LISTING_THREADS)
    list_units(const __grid_constant__ Schedule schedule, const __grid_constant__ Guard guard,
               const __grid_constant__ TileFilter filter) {
    __shared__ uint32_t in_warp[WARP];
    ptx::launch_dependents();
    ptx::griddepcontrol_wait();
    if (!guard_filters(&guard)) return;
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    uint32_t count = 0;
    for (uint32_t first = 0; first < schedule.units; first += LISTING_THREADS) {
        const uint32_t unit = first + threadIdx.x;
        const bool is_listed =
            unit < schedule.units && has_work<M, N>(unit, schedule, guard, filter);
        const uint32_t lanes = __ballot_sync(ALL_LANES, is_listed);
        in_warp[warp] = __popc(lanes);
        __syncthreads();
        const uint32_t before = __reduce_add_sync(ALL_LANES, lane < warp ? in_warp[lane] : 0) +
                                __popc(lanes & ((1U << lane) - 1));
        if (is_listed) filter.verdicts.unit_list[1 + count + before] = unit;
        count += __syncthreads_count(is_listed);
    }
    if (threadIdx.x == 0) filter.verdicts.unit_list[0] = count;
}

template <int M, int N> class GuardedScheduler {
  public:
    struct Tile : PersistentScheduler<M, N>::Tile {
        const Guard &guard;
        const TileFilter &filter;
        uint32_t index; // in the list, if there is one

        __device__ Tile operator*() const { return *this; }
        __device__ void operator++() { move_to(index + this->schedule.clusters); }

        __device__ void move_to(uint32_t next) {
            const uint32_t *list = filter.verdicts.unit_list;
            index = next;
            this->unit = !guard_filters(&guard) ? index
                         : index < list[0]      ? list[1 + index]
                                                : this->schedule.units;
        }
    };

    __device__ GuardedScheduler(const Schedule &schedule, const Guard &guard,
                                const TileFilter &filter)
        : first{{schedule, {0, schedule.steps}, 0}, guard, filter, 0} {
        first.move_to(ptx::cluster_number());
    }

    __device__ Tile begin() const { return first; }
    __device__ uint32_t end() const { return first.schedule.units; }

  private:
    Tile first;
};
