// x times a quantized weight that is widened in registers, with mma.sync. A block takes one tile,
// and each of its warps 16 outputs of all the tile's rows of x.
#pragma once

#include "gpu/kernels/portable/stage.cuh"
#include "gpu/kernels/scheduler/stream_k.cuh"
#include "gpu/kernels/weight_only/groups.cuh"
#include "gpu/kernels/weight_only/store.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "gpu/ptx/mma.cuh"

struct WeightOnlyArguments {
    TileGrid grid;
    GroupPlan groups;
    TransposedStore store;
};

template <class X, int ROWS> struct PortableWeightOnly {
    static constexpr int OUTPUTS = 128, THREADS = OUTPUTS / WARP_OUTPUTS * WARP, STAGES = 2;
    static constexpr int BLOCKS = ROWS <= 16 ? 2 : 1, SUMS = ROWS / 2;
    using Scheduler = StreamKScheduler<ROWS, OUTPUTS, WEIGHT_STEP>;
    using TileOfX = SharedTile<X, ROWS, WEIGHT_STEP, K_MAJOR>;

    template <int ROW_BYTES> struct Stage {
        using TileOfWeight = SharedTile<uint8_t, OUTPUTS, ROW_BYTES, K_MAJOR>;
        TileOfX x;
        TileOfWeight weight;
    };

    static constexpr int SHARED_BYTES = STAGES * sizeof(Stage<WEIGHT_STEP>);

    template <class Widener, class Stage>
    __device__ __forceinline__ static void multiply_step(uint32_t (&totals)[SUMS],
                                                         const Stage &stage, Widener &widener,
                                                         GroupReader<Widener> &groups) {
        const unsigned lane = threadIdx.x % WARP, first_output = threadIdx.x / WARP * WARP_OUTPUTS;
#pragma unroll
        for (int unit = 0; unit < WEIGHT_STEP / Widener::UNIT; unit++) {
            groups.advance();
            const auto stored = Widener::load(unit, [&](int which, int chunk) {
                const auto place = [&](unsigned row, unsigned own_chunk) {
                    return ptx::shared_address(
                        stage.weight.at(first_output + row, own_chunk * CHUNK_BYTES));
                };
                return Widener::own_offset(place, which) + chunk * CHUNK_BYTES;
            });
            float sums[SUMS / 4][4] = {};
#pragma unroll
            for (int block = 0; block < Widener::K_BLOCKS; block += 2) {
                uint32_t weights[2][4];
                widener.widen(weights[0], stored, block);
                widener.widen(weights[1], stored, block + 1);
#pragma unroll
                for (int eight = 0; eight < ROWS / 8; eight++) {
                    const int k = unit * Widener::UNIT + block * K_BLOCK + lane / 8 * 8;
                    uint32_t x[4];
                    ptx::ldmatrix(x, ptx::shared_address(stage.x.at(eight * 8 + lane % 8, k)));
                    ptx::mma_sync<X, X>(sums[eight], weights[0], x);
                    ptx::mma_sync<X, X>(sums[eight], weights[1], x + 2);
                }
            }
            add_unit(totals, reinterpret_cast<const float (&)[SUMS]>(sums), groups.scales);
        }
    }

    template <class Widener>
    __device__ __forceinline__ static void mainloop(uint32_t (&totals)[SUMS], Widener &widener,
                                                    const Launch &launch, const GroupPlan &plan,
                                                    const Tile &tile) {
        using Own = Stage<stored_bytes(Widener::TYPE, WEIGHT_STEP)>;
        extern __shared__ __align__(128) char shared_bytes[];
        Own *stages = reinterpret_cast<Own *>(shared_bytes);
        const int64_t first_k = tile.slice * launch.slice_depth;
        const int depth = min(launch.k - first_k, launch.slice_depth);
        TileFetcher<TileOfX, THREADS> x({launch.a.row_stride},
                                        tile.group.element(launch.a, tile.row, first_k),
                                        min(launch.shape.m - tile.row, int64_t{ROWS}), depth);
        TileFetcher<typename Own::TileOfWeight, THREADS> weight(
            {launch.b.column_stride},
            tile.group.element(launch.b, 0, tile.column) + stored_bytes(Widener::TYPE, first_k),
            min(launch.shape.n - tile.column, int64_t{OUTPUTS}),
            stored_bytes(Widener::TYPE, depth));
        GroupReader<Widener> groups(plan, widener, tile.group,
                                    tile.column + threadIdx.x / WARP * WARP_OUTPUTS,
                                    first_k / WEIGHT_STEP, ceil_div(depth, WEIGHT_STEP));
#pragma unroll 1
        for (int fetched = 0, next = 0; fetched < depth + WEIGHT_STEP;
             fetched += WEIGHT_STEP, next ^= 1) {
            x.start(stages[next].x, 0, 1);
            weight.start(stages[next].weight, 0, 1);
            if (fetched > 0) multiply_step(totals, stages[next ^ 1], widener, groups);
            x.finish(stages[next].x);
            weight.finish(stages[next].weight);
            if constexpr (HAS_CP_ASYNC) {
                ptx::cp_async_commit_group();
                ptx::cp_async_wait_group<0>();
            }
            __syncthreads();
        }
        groups.finish(totals);
    }
};

template <class X, int ROWS>
__global__ void __launch_bounds__(PortableWeightOnly<X, ROWS>::THREADS,
                                  HAS_CP_ASYNC ? PortableWeightOnly<X, ROWS>::BLOCKS : 1)
    weight_only_gemm(const __grid_constant__ Launch launch,
                     const __grid_constant__ WeightOnlyArguments arguments) {
    using Block = PortableWeightOnly<X, ROWS>;
    if (block_number() >= arguments.grid.tiles) return;
    Tile tile = Block::Scheduler::place(arguments.grid, launch.shape, block_number());
    if (!Block::Scheduler::find_rows(tile, launch)) return;
    const int slice = tile.slice; // which saves the register that CUDA 12 would spill
    uint32_t totals[Block::SUMS] = {};
    with_widener<X>(arguments.groups.type, arguments.groups.unit, [&](auto widener) {
        Block::mainloop(totals, widener, launch, arguments.groups, tile);
    });
    ptx::launch_dependents();
    arguments.store(totals, tile.group, slice, tile.row,
                    tile.column + threadIdx.x / WARP * WARP_OUTPUTS, end_row_of(tile, launch));
}

template <class X, int ROWS> Status launch_weight_only(const Launch *launch, void *stream) {
    using Block = PortableWeightOnly<X, ROWS>;
    const WeightOnlyArguments arguments = {Block::Scheduler::lay_out(*launch),
                                           GroupPlan::of(*launch), TransposedStore::of(*launch)};
    return launch_kernel<weight_only_gemm<X, ROWS>>(
        {arguments.grid.tiles, Block::THREADS, Block::SHARED_BYTES, 1, true}, stream, *launch,
        arguments);
}

template <class X, int ROWS>
constexpr Kernel portable_weight_only_row(const char *name, float rate) {
    using Block = PortableWeightOnly<X, ROWS>;
    constexpr Launcher *LAUNCH = launch_weight_only<X, ROWS>;
    return weight_only_row<X>(name, BACKEND_WMMA, ROWS, Block::OUTPUTS, true, rate,
                              {&PORTABLE_WEIGHT_ONLY_ARCHITECTURE,
                               std::is_same_v<X, half> ? 75 : 80,
                               Block::SHARED_BYTES,
                               Block::BLOCKS,
                               1,
                               K_MAJOR,
                               {{LAUNCH, LAUNCH}, {LAUNCH, LAUNCH}},
                               Block::THREADS,
                               0,
                               0});
}
