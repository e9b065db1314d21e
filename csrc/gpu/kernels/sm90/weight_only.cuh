// x times a quantized weight that is widened in registers, with wgmma. A block stays on its
// multiprocessor. One thread keeps its stages full through TMA, and each of two warpgroups takes 64
// outputs of all the tile's rows of x.
#pragma once

#include "gpu/kernels/scheduler/persistent.cuh"
#include "gpu/kernels/sm90/split_k.cuh"
#include "gpu/kernels/sm90/stages.cuh"
#include "gpu/kernels/sm90/weight_arguments.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "gpu/ptx/tma.cuh"

// A stage has the weight's tile, and then x's as two boxes. The barriers follow the stages.
template <class X, int ROWS> class HopperWeightOnly {
    static constexpr int SUMS = ROWS / 2, BOX_BYTES = ROWS * LINE_BYTES;
    static constexpr int BOX_DEPTH = LINE_BYTES / sizeof(X);
    // One then widens and adds while the other multiplies. With fewer rows, both mostly do the
    // first.
    static constexpr bool TAKES_TURNS = ROWS >= 64;
    using Scheduler = PersistentScheduler<ROWS, WEIGHT_OUTPUTS>;

  public:
    static constexpr int BLOCKS = ROWS <= 32 ? 2 : 1;
    static constexpr int CONSUMER_REGISTERS = BLOCKS == 1 ? 232 : 104,
                         OTHER_REGISTERS = BLOCKS == 1 ? 40 : 32;

    __device__ __forceinline__ HopperWeightOnly(const WeightArguments &arguments, uint32_t memory)
        : arguments(arguments), first({memory, memory + arguments.all_stages_bytes}),
          stages(first, arguments.stage_bytes, arguments.stages),
          scheduler(arguments.schedule, {0, arguments.schedule.steps}) {}

    __device__ __forceinline__ void produce(unsigned warp) {
        const bool loads = warp == WEIGHT_CONSUMER_WARPS && ptx::elect_sync();
        if (loads) prefetch();
        ptx::synchronize_block();
        if (loads) {
            ptx::griddepcontrol_wait();
            ptx::launch_dependents();
            for (const auto tile : scheduler) load_tile(tile.place());
        }
    }

    __device__ __forceinline__ void consume(unsigned warp) {
        initialize_barriers(warp);
        ptx::griddepcontrol_wait();
        if (TAKES_TURNS && warp / 4 == 1) ptx::pass_turn(1);
        for (const auto tile : scheduler) {
            float totals[SUMS] = {};
            with_widener<X>(arguments.groups.type, arguments.groups.unit,
                            [&](auto widen) { mainloop(totals, widen, tile.place(), warp); });
            const int blocks = arguments.schedule.cluster.k;
            const bool stores = stores_rows_of(warp / 4, arguments.schedule);
            if (blocks > 1) { // and so this is its only tile
                gather_accumulators<WEIGHT_CONSUMER_WARPS * WARP>(
                    reinterpret_cast<uint32_t (&)[SUMS]>(totals), false, blocks, first.start,
                    stores, true);
                ptx::cluster_arrive_relaxed();
            }
            const TilePlace place = tile.place();
            const int slice = place.in_result - place.group[2] * arguments.schedule.slices.value;
            if (stores)
                arguments.store(totals, place.matrix(), slice, place.row,
                                place.column + warp * WARP_OUTPUTS);
            // A block's shared memory must outlive its partners' last use of it.
            if (blocks > 1) ptx::cluster_wait();
        }
    }

  private:
    const WeightArguments &arguments;
    const Stage first;
    StageCursor stages;
    Scheduler scheduler;

    __device__ __forceinline__ void initialize_barriers(unsigned warp) const {
        if (ptx::elect_sync()) {
#pragma unroll 1
            for (int index = warp; index < arguments.stages; index += WEIGHT_CONSUMER_WARPS)
                Stage{0, first.barriers + index * Stage::BARRIER_BYTES}.initialize(
                    1, WEIGHT_CONSUMER_WARPS);
            ptx::Mbarrier::publish();
        }
        ptx::synchronize_block();
    }

    __device__ __forceinline__ ptx::BoxCorner in_weight(const TilePlace &place, int step) const {
        return {(place.k_begin + step) * arguments.row_bytes, place.column, {}};
    }

    // While the previous kernel ends, the first steps can already be on their way to L2.
    __device__ __forceinline__ void prefetch() const {
        const TilePlace place = (*scheduler.begin()).place();
        ptx::prefetch_tensormap(arguments.x_map);
#pragma unroll 1
        for (int step = 0; step < arguments.prefetched_steps; step++)
            ptx::tma_prefetch(arguments.weight_map, in_weight(place, step));
    }

    __device__ __forceinline__ void load_tile(const TilePlace &place) {
        ptx::BoxCorner in_x = {place.k_begin * WEIGHT_STEP, place.row, {}};
#pragma unroll
        for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++)
            in_x.batch[axis] = min(place.group[axis], arguments.last_batch[axis]);
#pragma unroll 1
        for (int step = 0; step < arguments.schedule.steps; step++) {
            const Stage stage = stages.wait_until_empty();
            ptx::tma_load(stage.start, arguments.weight_map, in_weight(place, step), stage.full());
#pragma unroll
            for (int box = 0; box < 2; box++, in_x.inner += BOX_DEPTH)
                ptx::tma_load(stage.start + WEIGHT_OUTPUTS * arguments.row_bytes + box * BOX_BYTES,
                              arguments.x_map, in_x, stage.full());
            stage.full().arrive_expecting(arguments.loaded_bytes);
        }
    }

    template <class Widener>
    __device__ __forceinline__ void mainloop(float (&totals)[SUMS], Widener &widen,
                                             const TilePlace &place, unsigned warp) {
        constexpr int ROW_BYTES = Widener::ROW_BYTES, UNITS = WEIGHT_STEP / Widener::UNIT;
        GroupReader<Widener> groups(arguments.groups, place.column + warp * WARP_OUTPUTS,
                                    place.k_begin);
        uint32_t sums[SUMS] = {};
#pragma unroll 1
        for (int step = 0; step < arguments.schedule.steps; step++) {
            Stage stage;
#pragma unroll
            for (int unit = 0; unit < UNITS; unit++) {
                const auto group = groups.next();
                if (unit == 0) stage = stages.wait_until_full();
                uint32_t weights[Widener::K_BLOCKS][4];
                widen(weights, group.rows, unit, [&](unsigned row, unsigned chunk) {
                    const unsigned swizzle = ROW_BYTES == LINE_BYTES ? row % 8 : row / 2 % 4;
                    return stage.start + (warp * WARP_OUTPUTS + row) * ROW_BYTES +
                           (chunk ^ swizzle) * 16;
                });
                multiply(sums, weights, stage.start + WEIGHT_OUTPUTS * ROW_BYTES,
                         unit * Widener::UNIT, warp / 4);
                if (unit == UNITS - 1) stage.empty().arrive_if(threadIdx.x % WARP == 0);
                add_scaled(totals, sums, group.rows);
            }
        }
        widen.restore_nans(totals);
    }

    // Leaves one unit's sums. It starts at `k` in the step, whose tile of x is at that address.
    template <int K_BLOCKS>
    __device__ __forceinline__ static void multiply(uint32_t (&sums)[SUMS],
                                                    uint32_t (&weights)[K_BLOCKS][4], uint32_t x,
                                                    int k, int warpgroup) {
        const uint32_t descriptor = ptx::uniform(ptx::describe_tile(x));
#pragma unroll
        for (uint32_t (&block)[4] : weights) ptx::settle(block);
        if constexpr (TAKES_TURNS) ptx::wait_for_turn(warpgroup);
        ptx::wgmma_fence();
#pragma unroll
        for (int block = 0; block < K_BLOCKS; block++, k += K_BLOCK) {
            const int offset = k / BOX_DEPTH * BOX_BYTES + k % BOX_DEPTH * sizeof(X);
            ptx::wgmma_mma_async<X>(sums, weights[block],
                                    descriptor + offset / ptx::DESCRIPTOR_UNIT, block > 0);
        }
        ptx::wgmma_commit_group();
        if constexpr (TAKES_TURNS) ptx::pass_turn(warpgroup);
        ptx::wait_for_accumulators(sums);
    }
};

template <class X, int ROWS>
__global__ void __launch_bounds__(WEIGHT_THREADS, HopperWeightOnly<X, ROWS>::BLOCKS)
    hopper_weight_only(const __grid_constant__ WeightArguments arguments) {
    using Block = HopperWeightOnly<X, ROWS>;
    extern __shared__ __align__(1024) char memory[];
    Block block(arguments, ptx::uniform(ptx::shared_address(memory)));
    const unsigned warp = ptx::uniform(threadIdx.x / WARP);
    if (warp < WEIGHT_CONSUMER_WARPS) {
        ptx::setmaxnreg_inc<Block::CONSUMER_REGISTERS>();
        block.consume(warp);
    } else {
        ptx::setmaxnreg_dec<Block::OTHER_REGISTERS>();
        block.produce(warp);
    }
}

template <class X, int ROWS> Status launch_hopper_weight_only(const Launch *launch, void *stream) {
    WeightArguments arguments;
    Geometry geometry = {};
    TRY(describe_weight_only(arguments, geometry, *launch, ROWS,
                             HopperWeightOnly<X, ROWS>::BLOCKS));
    return launch_kernel<hopper_weight_only<X, ROWS>>(geometry, stream, arguments);
}

template <class X, int ROWS> constexpr Kernel hopper_weight_only_row(const char *name) {
    constexpr Launcher *LAUNCH = launch_hopper_weight_only<X, ROWS>;
    return weight_only_row<X>(name, BACKEND_WGMMA, ROWS, WEIGHT_OUTPUTS, 2048,
                              {&SM90_WEIGHT_ONLY_ARCHITECTURE,
                               90,
                               shared_bytes_of_each(1),
                               HopperWeightOnly<X, ROWS>::BLOCKS,
                               1,
                               K_MAJOR,
                               {LAUNCH, LAUNCH},
                               WEIGHT_THREADS,
                               0,
                               0});
}
