// Which tiles a block computes, and in what order.
#pragma once

#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/ptx/cluster.cuh"

// TMA takes four times as long over a line of zeros as over a real one. So a tile that
// would reach far past the result's edge moves back, and repeats some of its neighbour's
// accumulators.
struct Tile {
    int row, column;
    int repeated_rows, repeated_columns; // at its start; the rows are whole warps'
    int batch[KERNEL_BATCH_AXES];        // in the result, where slices lengthen the last axis

    __device__ BatchIndex matrix() const { return {{batch[0], batch[1], batch[2]}}; }

    // The address of one of its elements in c or d.
    __device__ char *element(const Matrices &matrices, int down, int across) const {
        return matrix().element(matrices, row + down, column + across);
    }
};

// A block's place in its cluster, which lies along only one axis.
__device__ __forceinline__ Cluster place_in(const Cluster &cluster) {
    const int rank = ptx::rank_in_cluster();
    return {cluster.m > 1 ? rank : 0, cluster.n > 1 ? rank : 0, cluster.k > 1 ? rank : 0};
}

// Units go down each column of a band, and bands run to and fro, so that the turn finds B in L2.
template <class Shape>
__device__ __forceinline__ Tile find_tile(const Schedule &schedule, uint32_t unit) {
    const Cluster &cluster = schedule.cluster;
    const Cluster place = place_in(cluster);
    uint32_t band = schedule.per_matrix.take(unit);
    uint32_t across = schedule.per_band.take(band);
    const Divisor height =
        band < schedule.full_bands ? schedule.band_height : schedule.last_band_height;
    const uint32_t down = band * schedule.band_height.value + height.take(across);
    if (band % 2) across = schedule.units_across - 1 - across;

    Tile tile;
    const int row = (down * cluster.m + place.m) * Shape::M,
              column = (across * cluster.n + place.n) * Shape::N;
    tile.row = min(row, schedule.last_row);
    tile.column = min(column, schedule.last_column);
    tile.repeated_rows = row - tile.row;
    tile.repeated_columns = column - tile.column;
    tile.batch[2] = schedule.last_batch.take(unit);
    tile.batch[1] = schedule.middle_batch.take(unit);
    tile.batch[0] = unit;
    return tile;
}
