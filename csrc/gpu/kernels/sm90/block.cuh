// A block's shape, and the plan of its shared memory.
#pragma once

#include <type_traits>

#include "gpu/kernels/scheduler/grouped.cuh"
#include "gpu/kernels/scheduler/guarded.cuh"
#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/kernels/sm90/stages.cuh"

enum class Mainloop {
    PLAIN,         // sums in the tensor cores, as float32 or int32
    PROMOTED,      // float8: each step in the tensor cores, and the steps in float32
    BLOCK_SCALED,  // as PROMOTED, and each step's sums are scaled as they are added
    IN_RUNS,       // as PLAIN, and each LONGEST_CHOPPED_SUM terms are added in float32
    IN_HALF,       // in the tensor cores, as float16
    OF_COMPONENTS, // split floats: as PROMOTED, with several pairs of components in a step
    OF_DIGITS,     // split integers: as PLAIN, over as much of K as the predicate says
    OF_RESIDUES,   // as PLAIN, and each sum leaves as one byte
};

template <int M_, int N_, Mainloop MAINLOOP_ = Mainloop::PLAIN,
          EpilogueClass EPILOGUE_ = EPILOGUE_LINEAR, RaggedAxis RAGGED_ = RAGGED_NONE>
struct HopperShape {
    static constexpr int M = M_, N = N_;
    static constexpr Mainloop MAINLOOP = MAINLOOP_;
    static constexpr EpilogueClass EPILOGUE = EPILOGUE_;
    static constexpr RaggedAxis RAGGED = RAGGED_;
    static constexpr bool IS_SPLIT =
        MAINLOOP == Mainloop::OF_COMPONENTS || MAINLOOP == Mainloop::OF_RESIDUES;
    static constexpr bool MAY_BE_GUARDED = IS_SPLIT && RAGGED == RAGGED_NONE;
    static constexpr bool IS_PREDICATED = IS_SPLIT || MAINLOOP == Mainloop::OF_DIGITS;

    // With a gate, the first half of b's tile is the weight's, and the second the gate's.
    static constexpr bool PAIRS = EPILOGUE == EPILOGUE_PAIRING;
    static constexpr int COLUMNS = PAIRS ? N / 2 : N; // of the result
    static constexpr bool HAS_VECTORS = EPILOGUE == EPILOGUE_FULL || PAIRS;

    static constexpr bool IS_OF_FLOAT8 =
        MAINLOOP == Mainloop::PROMOTED || MAINLOOP == Mainloop::BLOCK_SCALED;

    static constexpr int CONSUMERS = M / WARPGROUP_ROWS;
    static_assert(MAINLOOP != Mainloop::OF_COMPONENTS || CONSUMERS == 2, "they take turns");
    static constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP;
    // A block with one consumer can share its multiprocessor with a second, or with the next
    // kernel's.
    static constexpr int BLOCKS = CONSUMERS == 2 ? 1 : 2;
    // A step's components all take stages at once, so they need every one that they can get.
    static constexpr int SUBTILE_BUFFERS =
        MAINLOOP == Mainloop::OF_COMPONENTS ? 1 : MOST_SUBTILE_BUFFERS;

    // The budget of each thread's registers.
    static constexpr int OTHER_REGISTERS = RAGGED == RAGGED_NONE ? 24 : 40;
    static constexpr int CONSUMER_REGISTERS =
        (CONSUMERS == 2 ? 504 - OTHER_REGISTERS : 256 - OTHER_REGISTERS) / CONSUMERS;
    static constexpr int ACCUMULATORS = N / 2;
    // The sums of one step, or part of one, that are then added to the accumulators.
    static constexpr int PARTIAL_SUMS =
        MAINLOOP == Mainloop::OF_COMPONENTS || MAINLOOP == Mainloop::IN_RUNS ? ACCUMULATORS
        : !IS_OF_FLOAT8                                                      ? 0
        : ACCUMULATORS < 64                                                  ? ACCUMULATORS
                                                                             : 64;
    static constexpr int WORKING_REGISTERS = (MAINLOOP == Mainloop::BLOCK_SCALED ? 48
                                              : PARTIAL_SUMS > 0                 ? 40
                                                                                 : 32) +
                                             (HAS_VECTORS ? SUBTILE_WORDS : 0) +
                                             (RAGGED == RAGGED_NONE ? 0 : 8);
    static constexpr int SPARE_REGISTERS =
        CONSUMER_REGISTERS - ACCUMULATORS - PARTIAL_SUMS - WORKING_REGISTERS;
    static constexpr int LEAST_PART = PAIRS ? 2 * SUBTILE_WORDS : SUBTILE_WORDS;
    static constexpr int HELD =
        SPARE_REGISTERS < ACCUMULATORS ? SPARE_REGISTERS / LEAST_PART * LEAST_PART : ACCUMULATORS;

    // An activation is slow, so such a kernel stores half a subtile of 16-bit elements at a time.
    static constexpr __host__ __device__ StoreParts store_parts(bool halves) {
        return {ACCUMULATORS, HELD,
                halves && EPILOGUE == EPILOGUE_LINEAR ? 2 * SUBTILE_WORDS : LEAST_PART};
    }

    using Scheduler = std::conditional_t<
        RAGGED == RAGGED_ROWS, GroupedScheduler<M, COLUMNS>,
        std::conditional_t<RAGGED == RAGGED_K, RaggedKScheduler<M, N, LINE_BYTES / 2>,
                           std::conditional_t<MAY_BE_GUARDED, GuardedScheduler<M, N>,
                                              PersistentScheduler<M, COLUMNS>>>>;

    static constexpr bool SCHEDULES_BY_WARP = RAGGED == RAGGED_ROWS; // so all its lanes must stay

    // Digits that are all zeros are left out.
    __device__ static Scheduler scheduler(const Arguments &arguments) {
        if constexpr (RAGGED != RAGGED_NONE) {
            return {arguments.schedule, arguments.offsets};
        } else if constexpr (MAINLOOP == Mainloop::OF_DIGITS) {
            const DigitRange digits = predicate_digits(&arguments.predicate);
            const int each = arguments.predicate.digit_depth / LINE_BYTES;
            return {arguments.schedule, {digits.first * each, digits.count * each}};
        } else if constexpr (MAY_BE_GUARDED) {
            return {arguments.schedule, arguments.predicate.guard, arguments.filter};
        } else {
            return {arguments.schedule, {0, arguments.schedule.steps}};
        }
    }
};

// An expert's last tile may have no rows for a consumer, which then only passes its stages on.
// Those that take turns cannot.
template <class Shape>
__device__ __forceinline__ bool sits_out(unsigned consumer, const TilePlace &place) {
    return Shape::RAGGED == RAGGED_ROWS && Shape::MAINLOOP != Mainloop::OF_COMPONENTS &&
           place.row + int(consumer) * WARPGROUP_ROWS >= place.end_row;
}

// The stages, then each consumer's subtiles, then the subtiles' barriers, then the stages'.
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
        return {start + arguments.all_stages_bytes + number * SUBTILE_BYTES, barriers(number)};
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
        return start + arguments.all_stages_bytes +
               Shape::CONSUMERS * SUBTILE_BUFFERS * SUBTILE_BYTES + number * Stage::BARRIER_BYTES;
    }
};
