// One thread that hands a consumer's subtiles to TMA. That takes longer than a step of K,
// so the consumer could not do it and keep the tensor cores busy.
#pragma once

#include "gpu/kernels/scheduler/persistent.cuh"
#include "gpu/kernels/sm90/block.cuh"
#include "gpu/kernels/sm90/split_k.cuh"
#include "gpu/kernels/sm90/subtile.cuh"
#include "gpu/ptx/tma.cuh"

template <class Shape>
__device__ __forceinline__ void store_subtiles(const Arguments &arguments,
                                               const SharedPlan<Shape> &shared, unsigned consumer) {
    const Schedule &schedule = arguments.schedule;
    const int columns = holds_two(arguments.word) ? Subtiles<Shape::N, true>::COLUMNS
                                                  : Subtiles<Shape::N, false>::COLUMNS;
    StageCursor subtiles = shared.subtiles(consumer);
    const uint64_t policy = ptx::cache_policy(arguments.result_is_large);
    ptx::prefetch_tensormap(arguments.result_map);
    for (uint32_t unit = ptx::cluster_number(); unit < schedule.units; unit += schedule.clusters) {
        const Tile tile = find_tile<Shape>(schedule, unit);
        const int row = tile.row + consumer * WARPGROUP_ROWS;
        const bool has_new_rows = int(consumer + 1) * WARPGROUP_ROWS > tile.repeated_rows;
#pragma unroll 1
        for (int first = 0; first < Shape::N; first += columns) {
            const ptx::BoxCorner corner = {tile.column + min(first, Shape::N - columns),
                                           row,
                                           {tile.batch[0], tile.batch[1], tile.batch[2]}};
            const Stage subtile = subtiles.wait_until_full();
            // A subtile that is only partly repeated stores the same bits twice, which does no
            // harm.
            if (has_new_rows && min(first + columns, Shape::N) > tile.repeated_columns) {
                ptx::tma_store(arguments.result_map, corner, subtile.start, policy);
                ptx::tma_store_wait_read();
            }
            subtile.empty().arrive_if(true);
        }
    }
}
