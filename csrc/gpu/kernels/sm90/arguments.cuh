// What the launcher works out, once, for the Hopper kernel.
#pragma once

#include <cuda.h>

#include "gpu/kernels/scheduler/guarded.cuh"

constexpr int WARPGROUP = 4 * WARP;
constexpr int WARPGROUP_ROWS = 64;
constexpr int WARP_ROWS = 16;
// The swizzle's width: one step of K, or one row of a box of c or of the result.
constexpr int LINE_BYTES = 128;
// The result leaves in subtiles: one consumer's rows, a line of each.
constexpr int SUBTILE_BYTES = WARPGROUP_ROWS * LINE_BYTES;
constexpr int SUBTILE_WORDS = SUBTILE_BYTES / sizeof(uint32_t) / WARPGROUP; // in each thread
constexpr int MOST_SUBTILE_BUFFERS = 2;                                     // for each consumer
constexpr int PRODUCER_WARPS = 2;                                           // one for each operand
constexpr int MAX_STAGES = 32;
constexpr int TICKS_PER_STEP = 16;

// Of so many blocks on a multiprocessor. Each also costs 1 KiB of its 228.
constexpr int shared_bytes_of_each(int blocks) { return (228 << 10) / blocks - (1 << 10); }

// The batch as the operands have it.
inline ResultShape shape_with_experts(const Launch &launch) {
    ResultShape shape = launch.shape;
    if (launch.offsets.axis == RAGGED_ROWS) shape.batch[EXPERT_AXIS] = launch.offsets.experts;
    return shape;
}

inline void find_last_batch(int (&last)[KERNEL_BATCH_AXES], const Matrices &matrices,
                            const ResultShape &shape) {
    for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++)
        last[axis] = matrices.batch_strides[axis] ? shape.batch[axis] - 1 : 0;
}

// How one operand's tile gets into a stage.
struct TmaLoad {
    int offset, bytes;          // of the tile, within the stage; a gate's has as many again
    int box_bytes;              // an MN-major tile is several boxes, side by side
    int inner_step, outer_step; // from one step's box to the next; one of them is zero
    int shared_lines;           // if a pair shares the tile, each loads this many lines of each box
    int steps_per_prefetch;     // of a box of c, to L2
    int last_batch[KERNEL_BATCH_AXES]; // 0 along a broadcast axis
    uint32_t first_resident_unit;      // from which on the stages already hold it
};

// A tile of c follows its operands through the stages, as boxes of one line for each row.
struct TmaLoadOfC {
    int boxes, boxes_per_stage, box_columns;
    int box_bytes, box_pitch;
    int last_row;  // 0 if c is one row
    int last_line; // of a box; the rows past it read that one
    int last_batch[KERNEL_BATCH_AXES];
};

// What 32 bits of the result hold, if TMA can store it.
enum class Word : uint8_t { NONE, WHOLE, TWO_F16, TWO_BF16 };

constexpr __host__ __device__ bool holds_two(Word word) { return word >= Word::TWO_F16; }

// How the deferred store cuts up a thread's accumulators. Where they do not divide evenly, the last
// part overlaps the one before it, since it must not reach into the next tile.
struct StoreParts {
    int accumulators;
    int held;   // the last so many can wait in spare registers
    int length; // of a part

    constexpr __host__ __device__ int count() const {
        return accumulators < length ? 0 : ceil_div(accumulators, length);
    }
    constexpr __host__ __device__ int start(int part) const {
        return part == count() - 1 ? accumulators - length : part * length;
    }
    constexpr __host__ __device__ int count_held() const {
        int part = 0;
        while (part < count() && start(part) < accumulators - held) part++;
        return count() - part;
    }
};

// What every block reads first lies together, since each line of it is a miss in a cold cache.
struct Arguments {
    int stages, stage_bytes, all_stages_bytes;
    int sharing_blocks; // that fill each other's stages: 1 or 2
    int instruction;    // see instruction_number
    int m, n;
    int first_due[2], pace;  // in ticks: when each consumer sends the parts of its last tile
    int partial_sums_offset; // among the stages, where a cluster splits K
    Word word;
    bool has_integer_sums, result_is_large, is_transposed;
    bool changes_sums, has_alpha; // before they are stored
    bool defers_activation;       // to the way out
    bool sends_preactivation;     // through TMA: each subtile of it comes before that of the result
    bool loads_c;                 // through the stages
    Schedule schedule;
    TmaLoad loads[PRODUCER_WARPS]; // a, then b
    TmaLoadOfC c;
    Activation deferred_activation; // worked out here, or ptxas would copy each part once more
    alignas(64) DeviceEpilogue epilogue;
    CUtensorMap operand_maps[PRODUCER_WARPS], result_map;
    union {
        CUtensorMap c_map, preactivation_map;
    };
    Predicate predicate;
    TileFilter filter;
    Matrices largest[2];
    Groups groups;
    int last_group;  // along K
    int stages_of_c; // for each tile
    Offsets offsets;
    CUtensorMap gate_map, gate_preactivation_map;
};

// Each family of types has up to four instructions: its layouts, or its pairings of types.
constexpr __host__ __device__ int instruction_number(Type a, Type b, Major a_major, Major b_major) {
    if (a == TYPE_F16 || a == TYPE_BF16) {
        return 4 * (a == TYPE_BF16) + 2 * (a_major == MN_MAJOR) + (b_major == MN_MAJOR);
    }
    if (a == TYPE_TF32 || a == TYPE_F32) return 12;
    return 8 + 2 * (a == TYPE_U8 || a == TYPE_E5M2) + (b == TYPE_U8 || b == TYPE_E5M2);
}

// A kernel of the family, as the launcher sees it.
struct HopperKernel {
    int tile_m, tile_n; // of the result
    int threads, blocks_per_multiprocessor, subtile_buffers;
    EpilogueClass epilogue;
    StoreParts parts[2]; // of a result with one element to a word, and with two
    Status (*start)(const Geometry &geometry, void *stream, const Arguments &arguments);
};

Status launch_on_hopper(const HopperKernel &kernel, const Launch &launch, void *stream);
