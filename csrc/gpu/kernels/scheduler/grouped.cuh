// The schedulers of a persistent kernel for a grouped product: see problem/ragged.h. They read the
// offsets as they go, so no launch has to come before, and a captured graph follows them.
#pragma once

#include "gpu/kernels/scheduler/offsets.cuh"
#include "gpu/kernels/scheduler/persistent.cuh"

// For ragged rows. The units are those of each expert in turn, and an expert's tiles start at its
// first row. A whole warp must take each step, since its lanes look at 32 experts at once.
template <int M, int N> class GroupedScheduler {
  public:
    struct Tile {
        const Schedule &schedule;
        const Offsets &offsets;
        StepRange steps;
        uint32_t unit; // among its expert's
        int expert, begin, end;

        __device__ TilePlace place() const;

        __device__ Tile operator*() const { return *this; }
        __device__ void operator++() { move_by(schedule.clusters); }
        __device__ bool operator!=(int experts) const { return expert < experts; }

        __device__ uint32_t units_down(int rows) const {
            const uint32_t tiles = (uint32_t(max(rows, 0)) + M - 1) / M;
            return schedule.cluster.m > 1 ? (tiles + 1) / 2 : tiles;
        }
        __device__ uint32_t count_units(int rows) const {
            return units_down(rows) * schedule.units_across * schedule.slices.value;
        }

        __device__ void move_by(uint32_t units);
    };

    __device__ GroupedScheduler(const Schedule &schedule, const Offsets &offsets)
        : first{schedule, offsets, {0, schedule.steps}, 0, -1, 0, 0} {
        first.move_by(ptx::cluster_number());
    }

    __device__ Tile begin() const { return first; }
    __device__ int end() const { return int(first.offsets.experts); }

  private:
    Tile first;
};

template <int M, int N>
__device__ __forceinline__ void GroupedScheduler<M, N>::Tile::move_by(uint32_t units) {
    const int lane = ptx::read_lane(), experts = int(offsets.experts);
    unit += units;
    if (unit < count_units(end - begin)) return;
    unit -= count_units(end - begin);
#pragma unroll 1
    for (expert++; expert < experts; expert += WARP) {
        const int own_begin = end_of_expert(offsets, min(expert + lane, experts) - 1),
                  own_end = end_of_expert(offsets, min(expert + lane, experts - 1));
        const uint32_t own = count_units(own_end - own_begin);
        uint32_t so_far = own;
#pragma unroll
        for (int distance = 1; distance < WARP; distance *= 2) {
            const uint32_t before = __shfl_up_sync(ALL_LANES, so_far, distance);
            so_far += lane >= distance ? before : 0;
        }
        const int passed = __popc(__ballot_sync(ALL_LANES, so_far <= unit));
        if (passed == WARP) {
            unit -= __shfl_sync(ALL_LANES, so_far, WARP - 1);
            continue;
        }
        unit -= __shfl_sync(ALL_LANES, so_far - own, passed);
        begin = __shfl_sync(ALL_LANES, own_begin, passed);
        end = __shfl_sync(ALL_LANES, own_end, passed);
        expert += passed;
        return;
    }
}

// As in a dense product, units go down each column of a band.
template <int M, int N>
__device__ __forceinline__ TilePlace GroupedScheduler<M, N>::Tile::place() const {
    const Cluster &cluster = schedule.cluster, own = place_in(cluster);
    uint32_t band = unit;
    const uint32_t slice = schedule.slices.take(band), in_band = schedule.per_band.take(band);
    const uint32_t top = band * schedule.band_height.value,
                   height = min(units_down(end - begin) - top, schedule.band_height.value);
    const uint32_t across = in_band / height, down = top + in_band - across * height;

    TilePlace place;
    const int column = (across * cluster.n + own.n) * N;
    place.row = begin + (down * cluster.m + own.m) * M;
    place.column = min(column, schedule.last_column);
    place.end_row = end;
    place.repeated_rows = 0;
    place.repeated_columns = column - place.column;
    place.group[0] = place.group[1] = 0;
    place.group[EXPERT_AXIS] = expert;
    place.in_result = slice;
    place.k_begin = slice * schedule.steps;
    return place;
}

// For a ragged K. The tiles are those of a batch, but each has only its expert's steps.
template <int M, int N, int STEP> class RaggedKScheduler {
  public:
    struct Tile : PersistentScheduler<M, N>::Tile {
        const Offsets &offsets;
        int begin, end;

        // An empty range takes one step too, of zeros.
        __device__ Tile operator*() const {
            Tile tile = *this;
            const TilePlace place = this->place();
            tile.begin = end_of_expert(offsets, place.group[EXPERT_AXIS] - 1);
            tile.end = max(int(end_of_expert(offsets, place.group[EXPERT_AXIS])), tile.begin);
            const int left = (tile.end - tile.begin + STEP - 1) / STEP - place.k_begin;
            tile.steps.count = min(max(left, 1), this->schedule.steps);
            return tile;
        }
    };

    __device__ RaggedKScheduler(const Schedule &schedule, const Offsets &offsets)
        : first{PersistentScheduler<M, N>(schedule, {}).begin(), offsets, 0, 0} {}

    __device__ Tile begin() const { return first; }
    __device__ uint32_t end() const { return first.schedule.units; }

  private:
    Tile first;
};
