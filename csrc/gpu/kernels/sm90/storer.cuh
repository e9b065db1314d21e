// One thread that hands a consumer's chunks to the copy engine. That takes longer than a step of K,
// so the consumer could not do it and keep the tensor cores busy.
#pragma once

#include "gpu/kernels/scheduler/persistent.cuh"
#include "gpu/kernels/sm90/block.cuh"
#include "gpu/kernels/sm90/split_k.cuh"
#include "gpu/kernels/sm90/subtile.cuh"
#include "gpu/ptx/tma.cuh"

template <class Shape>
__device__ __forceinline__ void store_chunks(const Arguments &arguments,
                                             const SharedPlan<Shape> &shared, unsigned consumer) {
    const Schedule &schedule = arguments.schedule;
    const int columns = holds_two(arguments.word) ? Chunks<Shape::N, true>::COLUMNS
                                                  : Chunks<Shape::N, false>::COLUMNS;
    Ring chunks = shared.chunks(consumer);
    const uint64_t policy = ptx::cache_policy(arguments.result_is_large);
    ptx::prefetch_map(arguments.result_map);
    for (uint32_t unit = ptx::cluster_number(); unit < schedule.units; unit += schedule.clusters) {
        const Tile tile = find_tile<Shape>(schedule, unit);
        const int row = tile.row + consumer * WARPGROUP_ROWS;
        const bool has_new_rows = int(consumer + 1) * WARPGROUP_ROWS > tile.repeated_rows;
#pragma unroll 1
        for (int first = 0; first < Shape::N; first += columns) {
            const ptx::BoxCorner corner = {tile.column + min(first, Shape::N - columns),
                                           row,
                                           {tile.batch[0], tile.batch[1], tile.batch[2]}};
            const Stage chunk = chunks.wait_until_full();
            // A chunk that is only partly repeated stores the same bits twice, which does no harm.
            if (has_new_rows && min(first + columns, Shape::N) > tile.repeated_columns) {
                ptx::store_box(arguments.result_map, corner, chunk.start, policy);
                ptx::wait_until_boxes_are_read();
            }
            chunk.empty().arrive_if(true);
        }
    }
}
