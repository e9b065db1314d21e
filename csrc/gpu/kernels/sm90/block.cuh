// A block's shape, and the plan of its shared memory.
#pragma once

#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/kernels/sm90/stages.cuh"

enum class Mainloop {
    PLAIN,         // in the tensor cores, as float32 or int32
    PROMOTED,      // float8: each step in the tensor cores, and the steps in float32
    IN_HALF,       // in the tensor cores, as float16
    OF_COMPONENTS, // split floats: each step's pairs of terms in the tensor cores, and the steps in
                   // float32
    OF_DIGITS,     // as PLAIN, over as much of K as the predicate says
};

// Its compiler needs more help to keep the accumulators in place, or it serializes the products.
constexpr bool IS_CUDA_12 = CUDART_VERSION < 13000;

template <int M_, int N_, Mainloop MAINLOOP_ = Mainloop::PLAIN, bool IS_LAYER_ = false>
struct HopperShape {
    static constexpr int M = M_, N = N_;
    static constexpr Mainloop MAINLOOP = MAINLOOP_;
    // A few tiles are compiled a second time, with a layer's epilogue.
    static constexpr bool IS_LAYER = IS_LAYER_;
    static constexpr bool IS_PREDICATED =
        MAINLOOP == Mainloop::OF_COMPONENTS || MAINLOOP == Mainloop::OF_DIGITS;
    static constexpr bool HAS_LAYER_TWIN =
        !IS_PREDICATED && (N == 192 || N == 128 || (M == 64 && (N == 64 || N == 32)));
    using LayerTwin = HopperShape<M, N, MAINLOOP, true>;

    static constexpr int CONSUMERS = M / WARPGROUP_ROWS;
    static constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP;
    // A block with one consumer can share its multiprocessor with a second, or with the next
    // kernel's.
    static constexpr int BLOCKS = CONSUMERS == 2 ? 1 : 2;
    static constexpr int CONSUMER_REGISTERS = CONSUMERS == 2 ? 240 : 232, OTHER_REGISTERS = 24;

    static constexpr int ACCUMULATORS = N / 2; // of each consumer thread
    // Those of one step, or part of one, that are then added to the accumulators.
    static constexpr int PARTIAL_SUMS = MAINLOOP == Mainloop::OF_COMPONENTS ? ACCUMULATORS
                                        : MAINLOOP != Mainloop::PROMOTED    ? 0
                                        : ACCUMULATORS < 64                 ? ACCUMULATORS
                                                                            : 64;
    static constexpr int LOOP_REGISTERS =
        ACCUMULATORS + (PARTIAL_SUMS > 0 ? PARTIAL_SUMS + 40 : 32);
    // A step's terms are all in the ring at once, so it needs every stage that it can get.
    static constexpr int SUBTILE_BUFFERS =
        MAINLOOP == Mainloop::OF_COMPONENTS ? 1 : MOST_SUBTILE_BUFFERS;
    static constexpr int OUTBOX_SUBTILES = (CONSUMER_REGISTERS - LOOP_REGISTERS) / SUBTILE_WORDS;
    // A layer needs one subtile's registers to work in.
    static constexpr int HELD_PIECES = N / WARP < OUTBOX_SUBTILES ? N / WARP : OUTBOX_SUBTILES - 1;
};

// The operands' stages, then each consumer's subtiles, then the subtiles' barriers, then the
// stages'.
template <class Shape> class SharedPlan {
    static constexpr int SUBTILE_BUFFERS = Shape::SUBTILE_BUFFERS;

  public:
    __device__ SharedPlan(const Arguments &arguments, const char *memory)
        : arguments(arguments), start(ptx::uniform(ptx::shared_address(memory))) {}

    __device__ Stage stage(int index = 0) const {
        return {start + index * arguments.stage_bytes,
                barriers(Shape::CONSUMERS * SUBTILE_BUFFERS + index)};
    }

    __device__ Stage subtile(int consumer, int index = 0) const {
        const int number = consumer * SUBTILE_BUFFERS + index;
        return {start + arguments.ring_bytes + number * SUBTILE_BYTES, barriers(number)};
    }

    __device__ StageCursor subtiles(int consumer) const {
        return {subtile(consumer), SUBTILE_BYTES, SUBTILE_BUFFERS};
    }

    // A barrier takes some 50 cycles to set up, so the consumer warps share them out.
    __device__ void initialize(unsigned warp) const {
        if (!ptx::elect_sync()) return;
        if (warp % 4 >= 4 - SUBTILE_BUFFERS)
            subtile(warp / 4, warp % SUBTILE_BUFFERS).initialize(4, 1);
#pragma unroll 1
        for (int index = warp; index < arguments.stages; index += 4 * Shape::CONSUMERS) {
            // A stage that a pair of blocks fills together is empty only once both have read it.
            stage(index).initialize(PRODUCER_WARPS, Shape::CONSUMERS * arguments.sharing_blocks);
        }
        ptx::Mbarrier::publish();
    }

    // Every thread of the block calls this before it uses a barrier.
    __device__ void wait_until_initialized() const {
        ptx::synchronize_block();
        if (arguments.sharing_blocks > 1) ptx::cluster_barrier_relaxed();
    }

  private:
    const Arguments &arguments;
    uint32_t start;

    __device__ uint32_t barriers(int number) const {
        return start + arguments.ring_bytes + Shape::CONSUMERS * SUBTILE_BUFFERS * SUBTILE_BYTES +
               number * Stage::BARRIER_BYTES;
    }
};
