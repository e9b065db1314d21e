// x times a quantized weight that is widened in registers, with wgmma. A block stays on its
// multiprocessor. One thread keeps its stages full through TMA, and each of one or two warpgroups
// takes 64 outputs of all the tile's rows of x.
//
// Other instructions overlap wgmma only in part, so each one in the inner loops costs time.
#pragma once

#include "gpu/kernels/scheduler/grouped.cuh"
#include "gpu/kernels/sm90/split_k.cuh"
#include "gpu/kernels/sm90/stages.cuh"
#include "gpu/kernels/sm90/weight_only/arguments.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "gpu/ptx/tma.cuh"

// A stage has the weight's tile, and then x's, as boxes. The barriers follow the stages.
template <class X, int ROWS, int OUTPUTS, bool HAS_EXPERTS> class HopperWeightOnly {
  public:
    // The widest tile has no registers for a unit's sums, so it takes only one scale for each row.
    static constexpr bool PROMOTES = ROWS <= 128;
    static constexpr int CONSUMER_WARPS = OUTPUTS / WARP_OUTPUTS;
    // With few rows, a multiprocessor has room for four consumers.
    static constexpr WeightTile TILE = {ROWS, OUTPUTS, CONSUMER_WARPS * WARP + WARPGROUP,
                                        PROMOTES ? WEIGHT_STEP : BOX_DEPTH,
                                        ROWS <= 32 ? 4 * WARPGROUP_ROWS / OUTPUTS : 1};
    static constexpr int OTHER_REGISTERS = HAS_EXPERTS ? 32 : 24;
    static constexpr int CONSUMER_REGISTERS =
        TILE.blocks_per_multiprocessor == 1 ? (HAS_EXPERTS ? 232 : 240) : 104;

    __device__ __forceinline__ HopperWeightOnly(const WeightArguments &arguments, uint32_t memory,
                                                unsigned warp)
        : arguments(arguments), own_warp(warp),
          first({memory, memory + arguments.all_stages_bytes}),
          stages(first, arguments.stage_bytes, arguments.stages) {}

    __device__ __forceinline__ void produce() {
        const bool loads = warp() == CONSUMER_WARPS && ptx::elect_sync();
        if (loads) ptx::prefetch_tensormap(arguments.weight_map);
        if (loads) ptx::prefetch_tensormap(arguments.x_map);
        ptx::synchronize_block();
        if (HAS_EXPERTS ? warp() != CONSUMER_WARPS : !loads) return;
        if (arguments.fills_multiprocessors) ptx::launch_dependents();
        for (const auto tile : scheduler()) {
            if (loads) load_tile(tile.place());
        }
        ptx::launch_dependents();
    }

    __device__ __forceinline__ void consume() {
        initialize_barriers();
        if (takes_turns(TYPE_E4M3) && warp() / 4 == 1) ptx::pass_turn(1);
        const auto tiles = scheduler();
        if constexpr (HAS_EXPERTS)
            clear_spare_rows(arguments.offsets, arguments.store.epilogue, arguments.store.n,
                             blockIdx.x * CONSUMER_WARPS + warp(), gridDim.x * CONSUMER_WARPS);
        for (const auto tile : tiles) {
            uint32_t totals[SUMS];
#pragma unroll
            for (int i = 0; i < SUMS; i++) totals[i] = 0;
            const auto multiply = [&](auto widener) {
                multiply_tile(totals, widener, tile.place());
            };
            if constexpr (PROMOTES)
                with_widener<X>(arguments.groups.type, arguments.groups.unit, multiply);
            if constexpr (!PROMOTES) with_widener<X, DEPTH>(arguments.groups.type, multiply);
            finish(totals, tile.place());
        }
    }

  private:
    static constexpr int SUMS = ROWS / 2, BOX_BYTES = ROWS * LINE_BYTES, DEPTH = TILE.stage_depth;
    // In a cluster along K, as registers allow.
    static constexpr int PARTNERS_AT_ONCE = ROWS == 16 ? 5 : ROWS <= 64 ? 2 : 1;

    // One warpgroup then widens and adds while the other multiplies. That pays only where the two
    // take about as long, and float8 takes the longest to widen.
    __device__ static constexpr bool takes_turns(Type type) {
        return ROWS == 128 || (ROWS == 64 && type == TYPE_E4M3);
    }

    const WeightArguments &arguments;
    const unsigned own_warp;
    const Stage first;
    StageCursor stages;

    // CUDA 12 has no register left to hold it.
    __device__ __forceinline__ unsigned warp() const {
        return IS_CUDA_12 ? ptx::read_thread() / WARP : own_warp;
    }

    __device__ __forceinline__ auto scheduler() const {
        const Schedule &schedule = arguments.schedule;
        if constexpr (HAS_EXPERTS) {
            ptx::griddepcontrol_wait();
            return GroupedScheduler<ROWS, OUTPUTS>(schedule, arguments.offsets);
        } else {
            return PersistentScheduler<ROWS, OUTPUTS>(schedule, {0, schedule.steps});
        }
    }

    // Without experts, the batch shares its weight.
    __device__ __forceinline__ static BatchIndex weight_of(const TilePlace &place) {
        return HAS_EXPERTS ? place.matrix() : BatchIndex{};
    }

    __device__ __forceinline__ void initialize_barriers() const {
        if (ptx::elect_sync()) {
#pragma unroll 1
            for (int index = warp(); index < arguments.stages; index += CONSUMER_WARPS)
                Stage{0, first.barriers + index * Stage::BARRIER_BYTES}.initialize(1,
                                                                                   CONSUMER_WARPS);
            ptx::Mbarrier::publish();
        }
        ptx::synchronize_block();
    }

    __device__ __forceinline__ void load_tile(const TilePlace &place) {
        constexpr int STAGES_PER_STEP = WEIGHT_STEP / DEPTH;
        ptx::BoxCorner in_x = {place.k_begin * WEIGHT_STEP, place.row, {}};
        ptx::BoxCorner in_weight = {
            place.k_begin * STAGES_PER_STEP * arguments.row_bytes, place.column, {}};
#pragma unroll
        for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++)
            in_x.batch[axis] = min(place.group[axis], arguments.last_batch[axis]);
        if (HAS_EXPERTS)
            in_weight.batch[EXPERT_AXIS] = min(place.group[EXPERT_AXIS], arguments.last_expert);
        ptx::griddepcontrol_wait();
#pragma unroll 1
        for (int left = arguments.schedule.steps * STAGES_PER_STEP; left > 0; left--) {
            const Stage stage = stages.wait_until_empty();
            ptx::tma_load(stage.start, arguments.weight_map, in_weight, stage.full());
            in_weight.inner += arguments.row_bytes;
#pragma unroll
            for (int box = 0; box < DEPTH / BOX_DEPTH; box++, in_x.inner += BOX_DEPTH)
                ptx::tma_load(stage.start + OUTPUTS * arguments.row_bytes + box * BOX_BYTES,
                              arguments.x_map, in_x, stage.full());
            stage.full().arrive_expecting(arguments.loaded_bytes);
        }
    }

    // A lane's way to its own part of each stage.
    template <class Widener> class StageReader {
        static constexpr int ROW_BYTES = stored_bytes(Widener::TYPE, DEPTH);

      public:
        __device__ __forceinline__ StageReader(unsigned warp) : releases(ptx::elect_sync()) {
            const auto swizzled = [&](unsigned row, unsigned chunk) {
                const unsigned swizzle = row * ROW_BYTES / LINE_BYTES % (ROW_BYTES / 16);
                return (warp * WARP_OUTPUTS + row) * ROW_BYTES + (chunk ^ swizzle) * 16;
            };
#pragma unroll
            for (int which = 0; which < 2; which++)
                offsets[which] = ptx::held(Widener::own_offset(swizzled, which));
        }

        __device__ __forceinline__ typename Widener::Stored load(const Stage &stage,
                                                                 int unit) const {
            return Widener::load(unit, [&](int which, int chunk) {
                return stage.start + (offsets[which] ^ chunk * 16);
            });
        }

        __device__ __forceinline__ void widen(uint32_t (&weights)[Widener::K_BLOCKS][4],
                                              Widener &widener,
                                              const typename Widener::Stored &stored) const {
#pragma unroll
            for (int block = 0; block < Widener::K_BLOCKS; block++) {
                widener.widen(weights[block], stored, block);
                ptx::settle(weights[block]);
            }
        }

        // Starts one unit's products, as a group.
        __device__ __forceinline__ static void
        multiply(uint32_t (&sums)[SUMS], const uint32_t (&weights)[Widener::K_BLOCKS][4],
                 const Stage &stage, int unit, bool adds) {
            const uint32_t x = ptx::describe_tile(stage.start + OUTPUTS * ROW_BYTES);
            ptx::wgmma_fence();
#pragma unroll
            for (int block = 0; block < Widener::K_BLOCKS; block++) {
                const int k = unit * Widener::UNIT + block * K_BLOCK;
                const int offset = k / BOX_DEPTH * BOX_BYTES + k % BOX_DEPTH * sizeof(X);
                ptx::wgmma_mma_async<X>(sums, weights[block], x + offset / ptx::DESCRIPTOR_UNIT,
                                        adds || block > 0);
            }
            ptx::wgmma_commit_group();
        }

        __device__ __forceinline__ void release(const Stage &stage, bool has_read = true) const {
            stage.empty().arrive_if(releases && has_read);
        }

      private:
        uint32_t offsets[2];
        int releases;
    };

    template <class Widener>
    __device__ __forceinline__ void multiply_tile(uint32_t (&totals)[SUMS], Widener &widener,
                                                  const TilePlace &place) {
        const StageReader<Widener> reader(warp());
        GroupReader<Widener> groups(arguments.groups, widener, weight_of(place),
                                    place.column + warp() * WARP_OUTPUTS, place.k_begin,
                                    arguments.schedule.steps);
        if constexpr (PROMOTES) {
            add_unit_by_unit(totals, widener, reader, groups);
        } else {
            groups.advance();
            sum_in_tensor_cores(totals, widener, reader);
        }
        groups.finish(totals);
    }

    // Whatever the next unit has to wait for is asked for while this one is multiplied.
    template <class Widener>
    __device__ __forceinline__ void add_unit_by_unit(uint32_t (&totals)[SUMS], Widener &widener,
                                                     const StageReader<Widener> &reader,
                                                     GroupReader<Widener> &groups) {
        constexpr int UNITS = WEIGHT_STEP / Widener::UNIT;
        // As registers allow.
        constexpr bool LOADS_AHEAD = Widener::TYPE == TYPE_I4 && ROWS != 32,
                       ADVANCES_AHEAD = !IS_CUDA_12 || ROWS != 32;
        constexpr bool TAKES_TURNS = takes_turns(Widener::TYPE);
        uint32_t sums[SUMS] = {};
        groups.advance();
        Stage next = stages.wait_until_full();
        typename Widener::Stored stored;
        if (LOADS_AHEAD) stored = reader.load(next, 0);
#pragma unroll 1
        for (int left = arguments.schedule.steps; left > 0; left--) {
            const Stage stage = next;
#pragma unroll
            for (int unit = 0; unit < UNITS; unit++) {
                uint32_t weights[Widener::K_BLOCKS][4];
                if (!LOADS_AHEAD) stored = reader.load(stage, unit);
                reader.widen(weights, widener, stored);
                if (TAKES_TURNS) ptx::wait_for_turn(warp() / 4);
                reader.multiply(sums, weights, stage, unit, false);
                if (TAKES_TURNS) ptx::pass_turn(warp() / 4);
                const float scales[] = {groups.scales[0], groups.scales[1]};
                if (ADVANCES_AHEAD) groups.advance();
                if (unit == UNITS - 1 && left > 1) next = stages.wait_until_full();
                if (LOADS_AHEAD) stored = reader.load(next, (unit + 1) % UNITS);
                ptx::wait_for_accumulators(sums);
                if (unit == UNITS - 1) reader.release(stage);
                add_unit(totals, sums, scales);
                if (!ADVANCES_AHEAD) groups.advance();
            }
        }
    }

    // One of a step's two stages is widened while the other is multiplied.
    template <class Widener>
    __device__ __forceinline__ void sum_in_tensor_cores(uint32_t (&sums)[SUMS], Widener &widener,
                                                        const StageReader<Widener> &reader) {
        uint32_t weights[2][Widener::K_BLOCKS][4];
        Stage previous = {};
        ptx::wait_for_accumulators(sums); // or the zeros sink into the loop
#pragma unroll 1
        for (int step = 0; step < arguments.schedule.steps; step++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const Stage stage = stages.wait_until_full();
                reader.widen(weights[half], widener, reader.load(stage, 0));
                reader.multiply(sums, weights[half], stage, 0, true);
                ptx::wgmma_wait_group<1>();
                reader.release(previous, half > 0 || step > 0);
                previous = stage;
            }
        }
        ptx::wait_for_accumulators(sums);
        reader.release(previous);
    }

    __device__ __forceinline__ void finish(uint32_t (&totals)[SUMS], const TilePlace &place) const {
        const int blocks = arguments.schedule.cluster.k;
        const bool stores = stores_rows_of(warp() / 4, arguments.schedule);
        if (blocks > 1) { // and so this is its only tile
            gather_accumulators<CONSUMER_WARPS * WARP, PARTNERS_AT_ONCE>(totals, false, blocks,
                                                                         first.start, stores, true);
            ptx::cluster_arrive_relaxed();
        }
        const int slice =
            place.in_result - (HAS_EXPERTS ? 0 : place.group[2] * arguments.schedule.slices.value);
        if (stores)
            arguments.store(totals, place.matrix(), slice, place.row,
                            place.column + warp() * WARP_OUTPUTS, place.end_row);
        // A block's shared memory must outlive its partners' last use of it.
        if (blocks > 1) ptx::cluster_wait();
    }
};

template <class Block>
__global__ void __launch_bounds__(Block::TILE.threads, Block::TILE.blocks_per_multiprocessor)
    hopper_weight_only(const __grid_constant__ WeightArguments arguments) {
    extern __shared__ __align__(1024) char memory[];
    const unsigned warp = ptx::uniform(threadIdx.x / WARP);
    Block block(arguments, ptx::uniform(ptx::shared_address(memory)), warp);
    if (warp < Block::CONSUMER_WARPS) {
        ptx::setmaxnreg_inc<Block::CONSUMER_REGISTERS>();
        block.consume();
    } else {
        ptx::setmaxnreg_dec<Block::OTHER_REGISTERS>();
        block.produce();
    }
}

template <class Block> Status launch_hopper_weight_only(const Launch *launch, void *stream) {
    WeightArguments arguments;
    Geometry geometry = {};
    TRY(describe_weight_only(arguments, geometry, *launch, Block::TILE));
    return launch_kernel<hopper_weight_only<Block>>(geometry, stream, arguments);
}

// Each instantiation adds seconds to the build, so experts get one tile for few rows, and one for
// many.
template <class X, int ROWS, int OUTPUTS> constexpr Launcher *launcher_for_experts() {
    if constexpr ((ROWS == 16 || ROWS == 128) && OUTPUTS == 128) {
        return launch_hopper_weight_only<HopperWeightOnly<X, ROWS, OUTPUTS, true>>;
    } else {
        return nullptr;
    }
}

template <class X, int ROWS, int OUTPUTS>
constexpr Kernel hopper_weight_only_row(const char *name) {
    using Block = HopperWeightOnly<X, ROWS, OUTPUTS, false>;
    constexpr Launcher *LAUNCH = launch_hopper_weight_only<Block>,
                       *GROUPED = launcher_for_experts<X, ROWS, OUTPUTS>();
    return weight_only_row<X>(name, BACKEND_WGMMA, ROWS, OUTPUTS, Block::PROMOTES, 2048,
                              {&SM90_WEIGHT_ONLY_ARCHITECTURE,
                               90,
                               shared_bytes_of_each(1),
                               Block::TILE.blocks_per_multiprocessor,
                               1,
                               K_MAJOR,
                               {{LAUNCH, LAUNCH}, {GROUPED, GROUPED}},
                               Block::TILE.threads,
                               0,
                               0});
}
