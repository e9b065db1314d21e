// The kernel behind the tiles of the wmma and simt back ends. A block keeps several steps of K on
// their way into shared memory, and each warp loads its next k-block of a step while it multiplies
// the last one.
//
// What a warp does with a k-block is a template argument, Warp, which has:
//   Shape, TileA, TileB      the block's shape, and each operand's part of a stage
//   Fetcher                  the class that fills such a part
//   TAKES_COMPLEX            whether operands may be complex
//   RUN_BYTES                of neighbours that a thread can store from its registers, or 0
//   finish, finish_complex   do so: see finish_fragment
//   Sum, K_BLOCK, STEP       the type of a sum, and the K of one k-block and of one stage
//   Fragments                the registers that hold a k-block of both operands
//   STATE, for_each_state    for stream-K, if its Fetcher takes any strides: see Handoff
//   load, multiply, spill    shared memory to fragments; those to accumulators; those to a Strip
#pragma once

#include "gpu/kernels/portable/stage.cuh"
#include "gpu/kernels/portable/store.cuh"
#include "gpu/kernels/scheduler/verdicts.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

template <class Warp> union SharedMemory {
    struct Stage {
        typename Warp::TileA a;
        typename Warp::TileB b;
    } stages[Warp::Shape::STAGES];
    Strip<typename Warp::Sum, Warp::Shape::WARP_N> strips[Warp::Shape::WARPS];
};

template <class Warp>
using Scheduler = StreamKScheduler<Warp::Shape::M, Warp::Shape::N, Warp::STEP>;
template <class Warp> using FetcherA = typename Warp::template Fetcher<typename Warp::TileA>;
template <class Warp> using FetcherB = typename Warp::template Fetcher<typename Warp::TileB>;

// The kernels for 16 bits and less have no registers to spare for it, nor has any for both it and
// a grouped product.
template <class Warp> constexpr bool MAY_STREAM_K = !MAY_BE_GROUPED<Warp>;

// What the launcher works out.
template <class Warp> struct Pipeline {
    TileGrid grid;
    StorePlan store;
    typename FetcherA<Warp>::Plan a;
    typename FetcherB<Warp>::Plan b;
};

// The stages in shared memory, and the copies that fill them.
template <class Warp> class Stages {
    using Shape = typename Warp::Shape;
    using Stage = typename SharedMemory<Warp>::Stage;
    static constexpr int K_BLOCKS = Warp::STEP / Warp::K_BLOCK;

  public:
    __device__ Stages(Stage *stages, const Launch &launch, const Pipeline<Warp> &pipeline,
                      const Tile &tile, int64_t k, int depth)
        : stages(stages),
          a(pipeline.a, tile.group.element(launch.a, tile.row >> part_bits(launch.a), k),
            min(real_rows(launch) - tile.row, Shape::M), depth),
          b(pipeline.b, tile.group.element(launch.b, k, tile.column >> part_bits(launch.b)),
            min(real_columns(launch) - tile.column, Shape::N), depth),
          k_left(depth) {}

    __device__ void fill() {
#pragma unroll 1
        for (int stage = 0; stage < Shape::STAGES - 1; stage++) {
#pragma unroll
            for (int k_block = 0; k_block < K_BLOCKS; k_block++) start_fetch(k_block);
            finish_fetch();
        }
    }

    __device__ static void wait_for_oldest() {
        if constexpr (HAS_CP_ASYNC) ptx::cp_async_wait_group<Shape::STAGES - 2>();
        __syncthreads();
    }

    __device__ void load(const Warp &warp, typename Warp::Fragments &to, int k_block) const {
        warp.load(to, a.view(stages[reading].a), b.view(stages[reading].b),
                  k_block * Warp::K_BLOCK);
    }

    // The stage being written is the one that every warp left at the last barrier. Spreading the
    // copies keeps the load unit free for fragments. Turing's must start early.
    __device__ void start_fetch(int k_block) {
        constexpr int PARTS = HAS_CP_ASYNC ? K_BLOCKS - 1 : 1;
        Stage &stage = stages[writing];
        if constexpr (!FetcherA<Warp>::TAKES_ANY_STRIDES) {
            if (k_block >= PARTS) return;
            a.start(stage.a, k_block, PARTS);
            b.start(stage.b, k_block, PARTS);
        } else if (k_block == 0) { // as each part would cost a branch, or the load unit's time
            FetcherA<Warp>::start_both(a, stage.a, b, stage.b, k_left > 0);
        }
    }

    __device__ void advance() {
        finish_fetch();
        wait_for_oldest();
        reading = following(reading);
    }

    // After this, shared memory is free for other uses.
    __device__ static void drain() {
        if constexpr (HAS_CP_ASYNC) ptx::cp_async_wait_group<0>();
        __syncthreads();
    }

  private:
    Stage *stages;
    FetcherA<Warp> a;
    FetcherB<Warp> b;
    int k_left, reading = 0, writing = 0;

    __device__ static int following(int stage) {
        return stage + 1 == Shape::STAGES ? 0 : stage + 1;
    }

    __device__ void finish_fetch() {
        a.finish(stages[writing].a);
        b.finish(stages[writing].b);
        if constexpr (HAS_CP_ASYNC) ptx::cp_async_commit_group();
        writing = following(writing);
        k_left -= Warp::STEP;
    }
};

template <class Warp>
__device__ __forceinline__ void mainloop(Warp &warp, SharedMemory<Warp> &shared,
                                         const Launch &launch, const Pipeline<Warp> &pipeline,
                                         const Tile &tile, const WorkTile &work) {
    constexpr int K_BLOCKS = Warp::STEP / Warp::K_BLOCK;
    static_assert(K_BLOCKS % 2 == 0, "every step must start on the same set of fragments");
    const auto [first_k, depth] =
        Scheduler<Warp>::template k_range<Warp::TileA::ELEMENT_BYTES == 1,
                                          may_be_ragged<Warp>(RAGGED_K)>(launch, tile, work);
    Stages<Warp> stages(shared.stages, launch, pipeline, tile, first_k, depth);
    typename Warp::Fragments fragments[2];

    ptx::griddepcontrol_wait();
    stages.fill();
    if (!work.is_head) prefetch_c<typename Warp::Shape>(launch, tile);
    if constexpr (MAY_STREAM_K<Warp>) {
        if (work.first_step > 0) Handoff<Warp>::take(launch.stream_k, work.handoff, warp);
    }
    stages.wait_for_oldest();
    stages.load(warp, fragments[0], 0);
    // Where a step takes long, half of one will do at the end.
    constexpr int SHORT_END = FetcherA<Warp>::TAKES_ANY_STRIDES ? Warp::STEP / 2 : 0;
    int left = depth;
#pragma unroll 1
    for (; left > SHORT_END; left -= Warp::STEP) {
#pragma unroll
        for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
            const int next = (k_block + 1) % K_BLOCKS;
            if (next == 0) stages.advance();
            stages.load(warp, fragments[next % 2], next);
            stages.start_fetch(k_block);
            warp.multiply(fragments[k_block % 2], k_block);
        }
    }
    if (SHORT_END > 0 && left > 0) {
#pragma unroll
        for (int k_block = 0; k_block < K_BLOCKS / 2; k_block++) {
            stages.load(warp, fragments[(k_block + 1) % 2], k_block + 1);
            warp.multiply(fragments[k_block % 2], k_block);
        }
    }
    stages.drain();
}

// A Warp may have an overload of its own.
template <class Warp>
__device__ __forceinline__ void store_tile(Warp &warp, SharedMemory<Warp> &shared,
                                           const Launch &launch, const StorePlan &plan,
                                           const Tile &tile) {
    auto &strip = shared.strips[threadIdx.x / WARP];
    if constexpr (Warp::RUN_BYTES > 0) {
        if (plan.is_direct) return store_directly(warp, strip, launch, plan, tile);
    }
    store_by_strips(warp, strip, launch, tile);
}

// Only wide floats and their residues meet a guard.
template <class Warp> constexpr bool MAY_BE_GUARDED = Warp::TAKES_COMPLEX;

template <class Warp>
__device__ __forceinline__ bool is_left_out(const Launch &launch, const Tile &tile) {
    if (launch.is_triangular && Scheduler<Warp>::is_above_diagonal(tile)) return true;
    if (!MAY_BE_GUARDED<Warp> || !guard_filters(&launch.predicate.guard)) return false;
    const int of_a = part_bits(launch.a), of_b = part_bits(launch.b);
    return !has_tile_for(
        launch.predicate.guard, tile.group.element(launch.verdicts.bytes, 0, 0),
        launch.verdicts.bytes.row_stride,
        proof_tiles_of(tile.row >> of_a, Warp::Shape::M >> of_a, launch.shape.m),
        proof_tiles_of(tile.column >> of_b, Warp::Shape::N >> of_b, launch.shape.n));
}

template <class Warp>
__device__ __forceinline__ void multiply_work_tile(SharedMemory<Warp> &shared, const Launch &launch,
                                                   const Pipeline<Warp> &pipeline,
                                                   const WorkTile &work) {
    Tile tile = Scheduler<Warp>::place(pipeline.grid, launch.shape, work.tile);
    if (may_be_ragged<Warp>(RAGGED_ROWS) && !Scheduler<Warp>::find_rows(tile, launch)) return;
    if (may_be_ragged<Warp>(RAGGED_K) && Scheduler<Warp>::is_empty_slice(tile, launch)) return;
    if (is_left_out<Warp>(launch, tile)) return;
    Warp warp;
    mainloop(warp, shared, launch, pipeline, tile, work);
    ptx::launch_dependents();
    if constexpr (MAY_STREAM_K<Warp>) {
        if (work.is_head) return Handoff<Warp>::give(launch.stream_k, work.handoff, warp);
    }
    store_tile(warp, shared, launch, pipeline.store, tile);
}

// That must fit a multiprocessor. An expert's rows take a few more registers.
template <class Warp> constexpr int FEWEST_BLOCKS = Warp::Shape::BLOCKS;
template <class Warp> constexpr int FEWEST_BLOCKS<Grouped<Warp>> = Warp::Shape::BLOCKS - 1;

// Turing's shared memory holds one block, which may then have all the registers it needs.
template <class Warp>
__global__ void __launch_bounds__(Warp::Shape::THREADS, HAS_CP_ASYNC ? FEWEST_BLOCKS<Warp> : 1)
    pipelined_gemm(const __grid_constant__ Launch launch,
                   const __grid_constant__ Pipeline<Warp> pipeline) {
    if constexpr (COMPILED_ARCHITECTURE >= Warp::Shape::MIN_ARCHITECTURE) {
        extern __shared__ __align__(128) char shared_bytes[];
        // ptxas would see through a constant, and read its special register again in every step.
        auto &shared = *static_cast<SharedMemory<Warp> *>(__cvta_shared_to_generic(
            ptx::uniform(ptx::shared_address(shared_bytes) + threadIdx.x % WARP)));
        if (predicate_reads_memory(&launch.predicate)) ptx::griddepcontrol_wait();
        if (!predicate_holds(&launch.predicate)) return;
        const WorkTile work = Scheduler<Warp>::work_tile(pipeline.grid);
        if (work.exists) multiply_work_tile(shared, launch, pipeline, work);
    }
}

template <class Warp> Status launch_pipelined(const Launch *launch, void *stream) {
    const Pipeline<Warp> pipeline = {Scheduler<Warp>::lay_out(*launch), plan_store<Warp>(*launch),
                                     FetcherA<Warp>::make_plan(*launch, ROLE_A),
                                     FetcherB<Warp>::make_plan(*launch, ROLE_B)};
    const int shared_bytes =
        shared_bytes_to_spread(*launch, pipeline.grid.cut ? pipeline.grid.cut : pipeline.grid.tiles,
                               sizeof(SharedMemory<Warp>));
    return launch_kernel<pipelined_gemm<Warp>>(
        {pipeline.grid.tiles + pipeline.grid.cut, Warp::Shape::THREADS, shared_bytes, 1, true},
        stream, *launch, pipeline);
}

// What a row of the kernel table says beyond its shape.
struct KernelFamily {
    Backend backend;
    TypeSet operand_types;
    Type packed_type, sum_type;
    unsigned majors;
};

// An expert's range of K starts anywhere, so it cannot lie along aligned lines.
constexpr Kernel with_experts(Kernel row, Launcher *launch) {
    row.gpu.launch[RAGGED_ROWS][EPILOGUE_LINEAR] = row.gpu.launch[RAGGED_ROWS][EPILOGUE_FULL] =
        launch;
    if (row.gpu.majors & MN_MAJOR) row.gpu.launch[RAGGED_K][EPILOGUE_LINEAR] = launch;
    return row;
}

// Warp is the variant that needs the most shared memory, of those that `launch` chooses among.
template <class Warp>
constexpr Kernel pipelined_row(const char *name, KernelFamily family, float rate,
                               Launcher *launch = launch_pipelined<Warp>) {
    using Shape = typename Warp::Shape;
    const bool turing_lacks_type =
        family.operand_types & (TYPE_BIT(TYPE_BF16) | TYPE_BIT(TYPE_TF32));
    // Sums of 64-bit integers leave a float epilogue to the finish step.
    Launcher *full = std::is_same_v<typename Warp::Sum, uint64_t> ? nullptr : launch;
    const bool is_strided =
        FetcherA<Warp>::TAKES_ANY_STRIDES && family.majors == (K_MAJOR | MN_MAJOR);
    int handoff_bytes = 0;
    if constexpr (MAY_STREAM_K<Warp>) handoff_bytes = Handoff<Warp>::BYTES;
    const Kernel row = {name,
                        family.backend,
                        &DIRECT,
                        family.operand_types,
                        family.packed_type,
                        family.sum_type,
                        family.backend == BACKEND_SIMT,
                        Shape::M,
                        Shape::N,
                        Warp::STEP,
                        rate,
                        {is_strided ? &STRIDED_ARCHITECTURE : &PORTABLE_ARCHITECTURE,
                         turing_lacks_type ? 80 : Shape::MIN_ARCHITECTURE,
                         sizeof(SharedMemory<Warp>),
                         Shape::BLOCKS,
                         1,
                         family.majors,
                         {{launch, full}},
                         Shape::THREADS,
                         handoff_bytes,
                         0},
                        {}};
    return MAY_BE_GROUPED<Warp> ? with_experts(row, launch) : row;
}

template <class Warp>
constexpr Kernel grouped_row(const char *name, KernelFamily family, float rate) {
    return with_experts(pipelined_row<Warp>(name, family, rate), launch_pipelined<Grouped<Warp>>);
}
