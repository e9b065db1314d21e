// One thread that hands a consumer's subtiles to TMA. That takes longer than a step of K,
// so the consumer could not do it and keep the tensor cores busy.
#pragma once

#include "gpu/kernels/sm90/block.cuh"

#include "gpu/ptx/tma.cuh"

template <class Shape>
__device__ __forceinline__ void store_subtiles(const Arguments &arguments,
                                               const SharedPlan<Shape> &shared, unsigned consumer) {
    const int columns = LINE_BYTES / (holds_two(arguments.word) ? 2 : 4);
    StageCursor subtiles = shared.subtiles(consumer);
    const uint64_t policy = ptx::cache_policy(arguments.result_is_large);
    ptx::prefetch_tensormap(arguments.result_map);
    for (const auto tile : Shape::scheduler(arguments)) {
        const TilePlace place = tile.place();
        const int row = place.row + consumer * WARPGROUP_ROWS;
        const bool has_new_rows = int(consumer + 1) * WARPGROUP_ROWS > place.repeated_rows;
#pragma unroll 1
        for (int first = 0; first < Shape::N; first += columns) {
            const ptx::BoxCorner corner = {place.column + min(first, Shape::N - columns),
                                           row,
                                           {place.group[0], place.group[1], place.in_result}};
            const auto store_next = [&](const CUtensorMap &map) {
                const Stage subtile = subtiles.wait_until_full();
                // A subtile that is only partly repeated stores the same bits twice. The launcher
                // sees to it that there is none where c is the result.
                if (has_new_rows && min(first + columns, Shape::N) > place.repeated_columns) {
                    ptx::tma_store(map, corner, subtile.start, policy);
                    ptx::tma_store_wait_read();
                }
                subtile.empty().arrive_if(true);
            };
            if (Shape::EPILOGUE == EPILOGUE_FULL && arguments.sends_preactivation)
                store_next(arguments.preactivation_map);
            store_next(arguments.result_map);
        }
    }
}
