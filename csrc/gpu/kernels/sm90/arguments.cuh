// What the launcher works out, once, for the Hopper kernel.
#pragma once

#include <cuda.h>

#include "gpu/kernels/grid.cuh"

constexpr int WARPGROUP = 4 * WARP;
constexpr int WARPGROUP_ROWS = 64;
constexpr int WARP_ROWS = 16;
constexpr int LINE_BYTES =
    128; // the swizzle's width: one step of K, or one row of a stored subtile
constexpr int SUBTILE_BYTES = WARPGROUP_ROWS * LINE_BYTES;
constexpr int SUBTILE_WORDS =
    SUBTILE_BYTES / sizeof(uint32_t) / WARPGROUP; // that each thread holds
constexpr int MOST_SUBTILE_BUFFERS = 2;           // for each consumer
constexpr int PRODUCER_WARPS = 2;                 // one for each operand
constexpr int MAX_STAGES = 32;
constexpr int TICKS_PER_STEP = 16;

// Division by a number known at launch, as a multiplication. Good below 2^31.
struct Divisor {
    uint32_t value, multiplier, shift;

    Divisor() = default;
    explicit Divisor(int64_t divisor)
        : value(divisor), shift(divisor == 1 ? 0 : 64 - __builtin_clzll(divisor - 1)) {
        multiplier = (((uint64_t{1} << shift) - value) << 32) / value + 1;
    }

    // Leaves the quotient in `number`, and returns the remainder.
    __device__ uint32_t take(uint32_t &number) const {
        const uint32_t whole = number;
        number = (__umulhi(whole, multiplier) + whole) >> shift;
        return whole - number * value;
    }
};

// How one operand's tile gets into a stage.
struct TmaLoad {
    int offset, bytes;          // of the tile, within the stage
    int box_bytes;              // an MN-major tile is several boxes, side by side
    int inner_step, outer_step; // from one step's box to the next; one of them is zero
    int shared_lines;           // if a pair shares the tile, each loads this many lines of each box
    int last_batch[KERNEL_BATCH_AXES]; // 0 along a broadcast axis
};

// The work is numbered in units, each one tile for every block of a cluster.
struct Schedule {
    Cluster cluster;
    uint32_t units, clusters;
    uint32_t units_across, full_bands;
    Divisor per_matrix, per_band, band_height, last_band_height, middle_batch, last_batch, slices;
    int last_row, last_column; // where a tile may start
    int steps;                 // of each tile; those past the end of K bring zeros
};

// What 32 bits of the result hold, if it needs no c and suits TMA.
enum class Word { NONE, INTEGER, FLOAT, TWO_F16, TWO_BF16 };

constexpr __host__ __device__ bool holds_two(Word word) { return word >= Word::TWO_F16; }

// What every block reads first lies together, since each line of it is a miss in a cold cache.
struct Arguments {
    int stages, stage_bytes, ring_bytes;
    int sharing_blocks;    // that fill each other's stages: 1 or 2
    int instruction;       // see instruction_number
    int steps_per_subtile; // of the last tile, which is stored meanwhile
    int m, n;
    float alpha;
    Word word;
    bool has_integer_sums, result_is_large, is_transposed;
    Schedule schedule;
    TmaLoad loads[PRODUCER_WARPS]; // a, then b
    int first_due[2], pace; // in ticks: when each consumer sends the pieces of a layer's last tile
    Epilogue epilogue;
    CUtensorMap operand_maps[PRODUCER_WARPS], result_map;
    Predicate predicate;
    Matrices largest[2];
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
    int tile_m, tile_n, threads, blocks_per_multiprocessor, outbox_subtiles, subtile_buffers;
    bool takes_components;
    Status (*start)(const Geometry &geometry, void *stream, const Arguments &arguments);
};

Status launch_on_hopper(const HopperKernel &kernel, const Launch &given, void *stream);
