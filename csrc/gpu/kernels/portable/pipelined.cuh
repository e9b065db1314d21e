// The kernel behind the wmma and simt back ends. A block keeps several steps of K on their way into
// shared memory, and each warp loads its next k-block of a step while it multiplies the last one.
//
// What a warp does with a k-block is a template argument, Warp, which has:
//   Shape, TileA, TileB      the block's shape, and each operand's SharedTile
//   Sum, K_BLOCK             the type of a sum, and the K of one k-block
//   Fragments                the registers that hold a k-block of both operands
//   load, multiply, spill    shared memory to fragments; those to accumulators; those to a Strip
#pragma once

#include "gpu/kernels/epilogue/strided.cuh"
#include "gpu/kernels/portable/stage.cuh"
#include "gpu/kernels/scheduler/one_tile.cuh"

template <int M_, int N_, int STEP_BYTES_, int WARP_M_, int WARP_N_, int STAGES_, int BLOCKS_,
          int MIN_ARCHITECTURE_ = 75>
struct BlockShape {
    static constexpr int M = M_, N = N_;
    static constexpr int STEP_BYTES = STEP_BYTES_; // of K, in one stage
    static constexpr int WARP_M = WARP_M_, WARP_N = WARP_N_;
    static constexpr int STAGES = STAGES_;
    static constexpr int BLOCKS = BLOCKS_; // that should fit one multiprocessor
    static constexpr int MIN_ARCHITECTURE = MIN_ARCHITECTURE_;
    static constexpr int WARPS = (M / WARP_M) * (N / WARP_N);
    static constexpr int THREADS = WARPS * WARP;
};

// Sums leave the registers through shared memory, a few rows at a time. That hides which lane held
// which sum, and lets the epilogue be one short loop that writes whole cache lines.
constexpr int STRIP_ROWS = 16;

template <class Sum, int COLUMNS> struct Strip {
    static constexpr int PITCH = COLUMNS + 8;
    alignas(32) Sum rows[STRIP_ROWS][PITCH];

    // From mma.sync's registers, for each 8 columns.
    __device__ void fill(const Sum (&accumulators)[COLUMNS / 8][4]) {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int j = 0; j < COLUMNS / 8; j++) {
            const int column = j * 8 + lane % 4 * 2;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                *reinterpret_cast<Vector<Sum, 2> *>(&rows[lane / 4 + 8 * half][column]) = {
                    accumulators[j][2 * half], accumulators[j][2 * half + 1]};
            }
        }
    }
};

template <class Warp> union SharedMemory {
    struct Stage {
        typename Warp::TileA a;
        typename Warp::TileB b;
    } stages[Warp::Shape::STAGES];
    Strip<typename Warp::Sum, Warp::Shape::WARP_N> strips[Warp::Shape::WARPS];
};

template <class Warp> using Scheduler = OneTileScheduler<Warp::Shape::M, Warp::Shape::N>;
template <class Warp> using Tile = typename Scheduler<Warp>::Tile;

// The stages in shared memory, and the copies that fill them.
template <class Warp> class Stages {
    using Shape = typename Warp::Shape;
    using Stage = typename SharedMemory<Warp>::Stage;

  public:
    __device__ Stages(Stage *stages, const Launch &launch, const Tile<Warp> &tile, int64_t k,
                      int depth)
        : stages(stages), a(tile.group.element(launch.a, tile.row, k),
                            Warp::TileA::IS_K_MAJOR ? launch.a.row_stride : launch.a.column_stride,
                            min(launch.shape.m - tile.row, int64_t{Shape::M}), depth),
          b(tile.group.element(launch.b, k, tile.column),
            Warp::TileB::IS_K_MAJOR ? launch.b.column_stride : launch.b.row_stride,
            min(launch.shape.n - tile.column, int64_t{Shape::N}), depth) {}

    __device__ void fill() {
#pragma unroll 1
        for (int stage = 0; stage < Shape::STAGES - 1; stage++) {
            start_fetch(0, 1);
            finish_fetch();
        }
        wait_for_oldest();
    }

    __device__ const Stage &current() const { return stages[reading]; }

    // The stage being written is the one that every warp left at the last barrier.
    __device__ void start_fetch(int part, int parts) {
        a.start(stages[writing].a, part, parts);
        b.start(stages[writing].b, part, parts);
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
    TileFetcher<typename Warp::TileA, Shape::THREADS> a;
    TileFetcher<typename Warp::TileB, Shape::THREADS> b;
    int reading = 0, writing = 0;

    __device__ static int following(int stage) {
        return stage + 1 == Shape::STAGES ? 0 : stage + 1;
    }

    __device__ void finish_fetch() {
        a.finish(stages[writing].a);
        b.finish(stages[writing].b);
        if constexpr (HAS_CP_ASYNC) ptx::cp_async_commit_group();
        writing = following(writing);
    }

    __device__ static void wait_for_oldest() {
        if constexpr (HAS_CP_ASYNC) ptx::cp_async_wait_group<Shape::STAGES - 2>();
        __syncthreads();
    }
};

// Where in the block's tile this thread's warp works.
template <class Shape> __device__ __forceinline__ int warp_row() {
    return threadIdx.x / WARP % (Shape::M / Shape::WARP_M) * Shape::WARP_M;
}

template <class Shape> __device__ __forceinline__ int warp_column() {
    return threadIdx.x / WARP / (Shape::M / Shape::WARP_M) * Shape::WARP_N;
}

template <class Warp>
__device__ __forceinline__ void mainloop(Warp &warp, SharedMemory<Warp> &shared,
                                         const Launch &launch, const Tile<Warp> &tile) {
    constexpr int STEP = Warp::Shape::STEP_BYTES / Warp::TileA::ELEMENT_BYTES;
    constexpr int K_BLOCKS = STEP / Warp::K_BLOCK;
    static_assert(K_BLOCKS % 2 == 0, "every step must start on the same set of fragments");
    // Spreading the copies keeps the load unit free for fragments. Turing's must start early.
    constexpr int FETCH_PARTS = HAS_CP_ASYNC ? K_BLOCKS - 1 : 1;

    const auto [first_k, depth] =
        Scheduler<Warp>::template k_range<Warp::TileA::ELEMENT_BYTES == 1>(launch, tile);
    Stages<Warp> stages(shared.stages, launch, tile, first_k, depth);
    typename Warp::Fragments fragments[2];

    stages.fill();
    warp.load(fragments[0], stages.current().a, stages.current().b, 0);
#pragma unroll 1
    for (int k = 0; k < depth; k += STEP) {
#pragma unroll
        for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
            const int next = (k_block + 1) % K_BLOCKS;
            if (next == 0) stages.advance();
            warp.load(fragments[next % 2], stages.current().a, stages.current().b,
                      next * Warp::K_BLOCK);
            if (k_block < FETCH_PARTS) stages.start_fetch(k_block, FETCH_PARTS);
            warp.multiply(fragments[k_block % 2], k_block);
        }
    }
    stages.drain();
}

template <class Warp>
__device__ __forceinline__ void store(const Warp &warp, SharedMemory<Warp> &shared,
                                      const Launch &launch, const Tile<Warp> &tile) {
    using Shape = typename Warp::Shape;
    using Sum = typename Warp::Sum;
    constexpr int LANES_PER_ROW = Shape::WARP_N / QUAD;
    constexpr int ROWS_AT_ONCE = WARP / LANES_PER_ROW;
    const DeviceEpilogue &epilogue = launch.epilogue;
    auto &strip = shared.strips[threadIdx.x / WARP];

    const int lane_row = threadIdx.x % WARP / LANES_PER_ROW;
    const int lane_column = threadIdx.x % LANES_PER_ROW * QUAD;
    const int64_t first_row = tile.row + warp_row<Shape>();
    const int rows = min(launch.shape.m - first_row, int64_t{Shape::WARP_M});
    int down = lane_row;
    const int64_t column = tile.column + warp_column<Shape>() + lane_column;
    const int count = max(int64_t{0}, min(launch.shape.n - column, int64_t{QUAD}));
    char *d = tile.group.element(epilogue.d, first_row + down, column) +
              tile.slice * launch.shape.slice_stride;

#pragma unroll 1
    for (int index = 0; index < Shape::WARP_M / STRIP_ROWS; index++) {
        // Registers cannot be indexed at run time, so each strip has its own few instructions.
#pragma unroll
        for (int constant = 0; constant < Shape::WARP_M / STRIP_ROWS; constant++) {
            if (constant == index) warp.spill(strip, constant);
        }
        __syncwarp();
#pragma unroll 1
        for (int i = lane_row; i < STRIP_ROWS && down < rows; i += ROWS_AT_ONCE) {
            const int64_t row = first_row + down;
            const auto accumulators =
                *reinterpret_cast<const Quad<Sum> *>(&strip.rows[i][lane_column]);
            // The widest sums leave no registers to keep c's address in.
            const char *c = epilogue.c.data ? tile.group.element(epilogue.c, row, column) : nullptr;
            const ResultRun run = {c, d, epilogue.c.column_stride, epilogue.d.column_stride, count};
            finish_run(accumulators,
                       FullInputs<QUAD, sizeof(Sum) < 8>{{epilogue, run}, tile.group, row, column});
            down += ROWS_AT_ONCE;
            d += ROWS_AT_ONCE * epilogue.d.row_stride;
        }
        __syncwarp();
    }
}

#ifdef __CUDA_ARCH__
constexpr int COMPILED_ARCHITECTURE = __CUDA_ARCH__ / 10;
#else
constexpr int COMPILED_ARCHITECTURE = 0;
#endif

// Turing's shared memory holds one block, which may then have all the registers it needs.
template <class Warp>
__global__ void __launch_bounds__(Warp::Shape::THREADS, HAS_CP_ASYNC ? Warp::Shape::BLOCKS : 1)
    pipelined_gemm(const Launch launch) {
    if constexpr (COMPILED_ARCHITECTURE >= Warp::Shape::MIN_ARCHITECTURE) {
        extern __shared__ __align__(128) char shared_bytes[];
        auto &shared = *reinterpret_cast<SharedMemory<Warp> *>(shared_bytes);
        const Tile<Warp> tile = Scheduler<Warp>::own_tile(launch.shape);
        if (!tile.exists || !predicate_holds(&launch.predicate)) return;
        Warp warp;
        mainloop(warp, shared, launch, tile);
        store(warp, shared, launch, tile);
    }
}

template <class Warp> Status launch_pipelined(const Launch *launch, void *stream) {
    using Shape = typename Warp::Shape;
    const int64_t blocks = Scheduler<Warp>::count_blocks(launch->shape);
    return launch_kernel<pipelined_gemm<Warp>>({blocks, Shape::THREADS, sizeof(SharedMemory<Warp>)},
                                               stream, *launch);
}

// What a row of the kernel table says beyond its shape.
struct KernelFamily {
    Backend backend;
    TypeSet operand_types;
    Type packed_type, sum_type;
    unsigned majors;
};

// Warp is the variant that needs the most shared memory, of those that `launch` chooses among.
template <class Warp>
constexpr Kernel pipelined_row(const char *name, KernelFamily family, float rate,
                               Launcher *launch = launch_pipelined<Warp>) {
    using Shape = typename Warp::Shape;
    const bool turing_lacks_type =
        family.operand_types & (TYPE_BIT(TYPE_BF16) | TYPE_BIT(TYPE_TF32));
    // Sums of 64-bit integers leave a float epilogue to the finish step.
    Launcher *full = std::is_same_v<typename Warp::Sum, uint64_t> ? nullptr : launch;
    return {name,
            family.backend,
            &DIRECT,
            family.operand_types,
            family.packed_type,
            family.sum_type,
            family.backend == BACKEND_SIMT,
            Shape::M,
            Shape::N,
            Shape::STEP_BYTES / Warp::TileA::ELEMENT_BYTES,
            rate,
            {&PORTABLE_ARCHITECTURE,
             turing_lacks_type ? 80 : Shape::MIN_ARCHITECTURE,
             sizeof(SharedMemory<Warp>),
             Shape::BLOCKS,
             1,
             family.majors,
             {launch, full}},
            {}};
}
