// The scheduler of a block that stays on its multiprocessor. Each of the block's roles goes through
// the same tiles with one of these:
//   for (const auto tile : scheduler) ...
#pragma once

#include "gpu/kernels/scheduler/schedule.cuh"
#include "gpu/ptx/cluster.cuh"

// In steps, counted from the start of a block's share of K.
struct StepRange {
    int begin, count;
};

struct TilePlace {
    int row, column;
    int end_row;                         // the first that it must not store
    int repeated_rows, repeated_columns; // at its start: see TileSide
    int group[KERNEL_BATCH_AXES];        // its matrix of the operands
    int in_result;                       // the last of those, where slices lengthen that axis
    int k_begin;                         // in steps

    __device__ BatchIndex matrix() const { return {{group[0], group[1], group[2]}}; }

    // The address of one of its elements in c or d.
    __device__ char *element(const Matrices &matrices, int down, int across) const {
        return BatchIndex{{group[0], group[1], in_result}}.element(matrices, row + down,
                                                                   column + across);
    }
};

// A block's place in its cluster, which lies along only one axis.
__device__ __forceinline__ Cluster place_in(const Cluster &cluster) {
    const int rank = ptx::rank_in_cluster();
    return {cluster.m > 1 ? rank : 0, cluster.n > 1 ? rank : 0, cluster.k > 1 ? rank : 0};
}

template <int M, int N> class PersistentScheduler {
  public:
    // It is its own iterator. Its place is worked out on demand, and so takes no registers
    // meanwhile.
    struct Tile {
        const Schedule &schedule;
        StepRange steps;
        uint32_t unit;

        __device__ bool is_first() const { return unit < schedule.clusters; }
        __device__ TilePlace place() const { return place_of(place_in(schedule.cluster)); }
        __device__ TilePlace place_of(const Cluster &own) const; // a block's place in the cluster

        __device__ Tile operator*() const { return *this; }
        __device__ void operator++() { unit += schedule.clusters; }
        __device__ bool operator!=(uint32_t end) const { return unit < end; }
    };

    __device__ PersistentScheduler(const Schedule &schedule, StepRange steps)
        : schedule(schedule), steps(steps) {}

    __device__ Tile begin() const {
        const uint32_t first = ptx::cluster_number();
        __builtin_assume(first < schedule.units);
        return {schedule, steps, first};
    }
    __device__ uint32_t end() const { return schedule.units; }

  private:
    const Schedule &schedule;
    StepRange steps;
};

// Units go down each column of a band, and bands run to and fro, so that the turn finds B in L2.
template <int M, int N>
__device__ __forceinline__ TilePlace
PersistentScheduler<M, N>::Tile::place_of(const Cluster &own) const {
    const Cluster &cluster = schedule.cluster;
    uint32_t matrix = unit;
    uint32_t band = schedule.per_matrix.take(matrix);
    uint32_t across = schedule.per_band.take(band);
    const Divisor height =
        band < schedule.full_bands ? schedule.band_height : schedule.last_band_height;
    uint32_t down = schedule.folded_rows + band * schedule.band_height.value + height.take(across);
    if (band % 2) across = schedule.units_across - 1 - across;
    if (schedule.folded_rows && across > down) {
        down = schedule.units_across - 2 - down;
        across = schedule.units_across - 1 - across;
    }

    TilePlace place;
    const int row = (down * cluster.m + own.m) * M, column = (across * cluster.n + own.n) * N;
    place.row = min(row, schedule.last_row);
    place.column = min(column, schedule.last_column);
    place.end_row = schedule.rows;
    place.repeated_rows = row - place.row;
    place.repeated_columns = column - place.column;
    uint32_t last = place.in_result = schedule.last_batch.take(matrix);
    const uint32_t slice = schedule.slices.take(last);
    place.group[2] = last;
    place.group[1] = schedule.middle_batch.take(matrix);
    place.group[0] = matrix;
    place.k_begin = (slice * cluster.k + own.k) * schedule.steps + steps.begin;
    return place;
}
