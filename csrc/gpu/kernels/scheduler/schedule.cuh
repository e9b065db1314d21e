// How a persistent kernel's tiles are shared out, as its launcher works it out.
#pragma once

#include "gpu/kernels/divisor.cuh"
#include "gpu/kernels/grid.cuh"

// The work is numbered in units, each one tile for every block of a cluster.
struct Schedule {
    Cluster cluster;
    uint32_t units, clusters;
    uint32_t units_across, full_bands;
    Divisor per_matrix, per_band, band_height, last_band_height, middle_batch, last_batch, slices;
    // For a triangle of D x D units: D / 2. Its first so many rows, turned about, complete the
    // others to a rectangle, which is what the units are counted in.
    uint32_t folded_rows;
    int last_row, last_column; // where a tile may start
    int rows;                  // of the result
    int steps;                 // of each tile; those past the end of K bring zeros
};

// A tile along one axis of the result.
struct TileSide {
    int length;
    // TMA takes four times as long over a line of zeros as over a real one. So a tile that would
    // reach far past the result's edge moves back, by a multiple of this, and repeats its
    // neighbour's sums.
    int shift_unit;

    int last_start(int64_t extent) const {
        const int64_t end = round_up(extent, length);
        const int64_t shift =
            min(end - extent, int64_t{length - shift_unit}) / shift_unit * shift_unit;
        return max(end - length - shift, int64_t{0});
    }
};

// Blocks that run together cover a band this high, so that they share operands in L2.
constexpr int BAND_ROWS = 2048;

// Leaves the number of clusters to the caller.
inline Schedule make_schedule(const Launch &launch, TileSide rows, TileSide columns, int step_depth,
                              int band_rows = BAND_ROWS) {
    const ResultShape &shape = launch.shape;
    const Cluster cluster = launch.cluster;
    // With ragged rows, as many as there can be. Only the kernel learns how many there are.
    const int64_t all_rows =
        launch.offsets.axis == RAGGED_ROWS
            ? min(shape.m / (rows.length * cluster.m) + launch.offsets.experts + 1, shape.m)
            : ceil_div(shape.m, rows.length * cluster.m);
    const int64_t folded = launch.is_triangular ? all_rows / 2 : 0, down = all_rows - folded;
    const int64_t across =
        launch.is_triangular ? 2 * folded + 1 : ceil_div(shape.n, columns.length * cluster.n);
    const int64_t band = min(band_rows / (rows.length * cluster.m), down);
    Schedule schedule;
    schedule.cluster = cluster;
    schedule.units = down * across * matrix_count(shape) * shape.slices;
    schedule.units_across = across;
    schedule.folded_rows = folded;
    schedule.rows = shape.m;
    schedule.last_row = rows.last_start(shape.m);
    schedule.last_column = columns.last_start(shape.n);
    schedule.full_bands = down / band;
    schedule.per_matrix = Divisor(down * across);
    schedule.per_band = Divisor(band * across);
    schedule.band_height = Divisor(band);
    schedule.last_band_height = Divisor(max(down % band, 1));
    schedule.middle_batch = Divisor(shape.batch[1]);
    schedule.last_batch = Divisor(shape.batch[2] * shape.slices);
    schedule.slices = Divisor(shape.slices);
    schedule.steps = ceil_div(launch.slice_depth, step_depth * cluster.k);
    return schedule;
}
