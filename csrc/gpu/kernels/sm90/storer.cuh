// One thread that hands a consumer's subtiles to TMA. That takes longer than a step of K,
// so the consumer could not do it and keep the tensor cores busy.
#pragma once

#include "gpu/kernels/sm90/block.cuh"
#include "gpu/kernels/sm90/tensor_map.cuh"
#include "gpu/ptx/tma.cuh"

template <class Shape>
__device__ __forceinline__ ptx::BoxCorner corner_in_result(const TilePlace &place, int row) {
    if (Shape::RAGGED == RAGGED_ROWS)
        return clipped_corner(place.column, row, place.end_row, place.in_result);
    return {place.column, row, {place.group[0], place.group[1], place.in_result}};
}

// The whole warp calls this.
template <class Shape>
__device__ __forceinline__ void store_subtiles(const Arguments &arguments,
                                               const SharedPlan<Shape> &shared, unsigned consumer) {
    const bool is_elected = ptx::elect_sync();
    if (!is_elected && !Shape::SCHEDULES_BY_WARP) return;
    const int columns = LINE_BYTES / (holds_two(arguments.word) ? 2 : 4);
    StageCursor subtiles = shared.subtiles(consumer);
    const uint64_t policy = ptx::cache_policy(arguments.result_is_large);
    if (is_elected) ptx::prefetch_tensormap(arguments.result_map);
    for (const auto tile : Shape::scheduler(arguments)) {
        const TilePlace place = tile.place();
        if (!is_elected || sits_out<Shape>(consumer, place)) continue;
        const int row = place.row + consumer * WARPGROUP_ROWS;
        const bool has_new_rows = int(consumer + 1) * WARPGROUP_ROWS > place.repeated_rows;
#pragma unroll 1
        for (int first = 0; first < Shape::COLUMNS; first += columns) {
            ptx::BoxCorner corner = corner_in_result<Shape>(place, row);
            corner.inner += min(first, Shape::COLUMNS - columns);
            const auto store_next = [&](const CUtensorMap &map) {
                const Stage subtile = subtiles.wait_until_full();
                // A subtile that is only partly repeated stores the same bits twice. The launcher
                // sees to it that there is none where c is the result.
                if (has_new_rows && min(first + columns, Shape::COLUMNS) > place.repeated_columns) {
                    ptx::tma_store(map, corner, subtile.start, policy);
                    ptx::tma_store_wait_read();
                }
                subtile.empty().arrive_if(true);
            };
            if (Shape::HAS_VECTORS && arguments.sends_preactivation) {
                store_next(arguments.preactivation_map);
                if (Shape::PAIRS) store_next(arguments.gate_preactivation_map);
            }
            store_next(arguments.result_map);
        }
    }
}
