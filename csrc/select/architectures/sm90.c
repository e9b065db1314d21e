// Hopper's kernels, in gpu/kernels/sm90.
#include <math.h>

#include "base/integers.h"
#include "select/architecture.h"
#include "select/fitted.h"
#include "select/passes.h"

FITTED(START, 206)
FITTED(BYTES_PER_CYCLE, 2780)
FITTED(PAIR_SLOWDOWN, 0.206) // each waits for the other's misses too
FITTED(SHORT_K_STEPS, 24.1)  // below which that matters little
FITTED(IDLE_SLOWDOWN, 0.169) // for each idle multiprocessor to a busy one
// A row that several tiles write, each at its own time, costs a little more for each break.
FITTED(BREAK_BYTES, 11.7)
FITTED(PAIR, 66)
FITTED(SPLIT, 375)
FITTED(EACH_PARTNER, 56)
FITTED(PARTNER_BYTES_PER_CYCLE, 10.5)
FITTED(HARD_TO_PLACE, 189) // each: to be more than a pair, and to share multiprocessors
FITTED(SETTLING_CYCLES, 172000)
FITTED(SHORTEST_STEP, 111)
FITTED(SHORTEST_PAIRED_STEP, 123)
FITTED(EACH_TILE, 1600)
FITTED(EACH_BLOCK, 0.444)
FITTED(REQUESTS_PER_CYCLE, 59.3)
FITTED(WRITTEN_PER_CYCLE, 25.3)
FITTED(LAST_WRITTEN_PER_CYCLE, 18.5)
FITTED(EACH_LINE_OF_ZEROS, 11.3) // as past the end of K; a pair shares these out
FITTED(EACH_READER, 18.5)
FITTED(LATE_CLUSTER_STEP, 89.4)      // of one that splits K, and finds no room at first
FITTED(UNDEFERRED_EACH_BYTE, 0.0277) // where partial sums leave no registers to hold a tile
FITTED(DIRECT_STORE, 914)            // of 32 columns, where TMA cannot store the result
// Power limits the clock, so all work slows the whole GPU a little, even where there is time
// for it.
FITTED(TENSOR_ENERGY, 0.16)
FITTED(REQUEST_ENERGY, 0.0328)
// A share of the multiprocessors: a cluster lies within one group of them.
FITTED(ROOM_FOR_LARGE_CLUSTERS, 0.913)

// What one block does in a step, and at the end of a tile.
typedef struct {
    double tensor_cycles;
    double copy_cycles;
    double filling_cycles; // of the last step
    double requests;       // to L2
    double written;        // bytes
    double storing_cycles; // for which the tensor cores wait
} BlockWork;

static double cycles_per_line(bool straddles) { return straddles ? 2.8 : 1.8; }

// L2 merges neighbours' requests for a whole line by itself, so a pair saves little on those.
static double requests_per_line(bool straddles, int sharers) {
    return straddles ? 1.85 / sharers : sharers > 1 ? 0.9 : 1;
}

static BlockWork describe_block(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const Cluster cluster = choice->partition.cluster;
    const int64_t rows = min(kernel->tile_m, work->m), columns = min(kernel->tile_n, work->n);
    // An MN-major tile comes in boxes of 64, and ends within a cache line unless it is as wide as
    // they.
    const bool in_boxes = work->traits & B_IS_MN_MAJOR;
    const bool b_straddles =
        (work->traits & B_STRADDLES) || (in_boxes && columns < work->n && columns % 64 != 0);
    const double a_lines = (double)(kernel->gpu.stages_per_step * round_up(rows, 8)),
                 b_lines =
                     (double)(kernel->gpu.stages_per_step * round_up(columns, in_boxes ? 64 : 8));
    const int64_t size = workload_written_size(work, choice);
    const bool stores_directly =
        work->n * size % GPU_ALIGNMENT || kernel->tile_n * size < GPU_CACHE_LINE;
    // Below 64 columns, an instruction waits for shared memory to deliver a.
    const double width = fmax(kernel->tile_n, (64 + kernel->tile_n) / 2.0);
    return (BlockWork){
        .tensor_cycles = kernel->tile_m * width * kernel->tile_k / kernel->rate,
        .copy_cycles = a_lines * cycles_per_line(work->traits & A_STRADDLES) +
                       b_lines * cycles_per_line(b_straddles),
        .filling_cycles = (a_lines / cluster.n + b_lines / cluster.m) * EACH_LINE_OF_ZEROS *
                          (double)(round_up(work->k, kernel->tile_k) - work->k) / kernel->tile_k,
        .requests = a_lines * requests_per_line(work->traits & A_STRADDLES, cluster.n) +
                    b_lines * requests_per_line(b_straddles, cluster.m),
        .written = (double)(rows * columns * size),
        .storing_cycles = stores_directly ? DIRECT_STORE * (double)ceil_div(columns, 32)
                          : kernel->promotes && kernel->tile_n > 128
                              ? UNDEFERRED_EACH_BYTE * (double)(rows * columns * size)
                              : 0,
    };
}

static double device_memory_cycles(const Choice *choice, const Workload *work, double blocks) {
    const int element_bytes = GPU_CACHE_LINE / choice->kernel->tile_k;
    const double row_bytes = (double)work->n * type_size(type_part(work->arithmetic.result)) *
                                 (work->traits & READS_C ? 2 : 1) +
                             BREAK_BYTES * ((double)ceil_div(work->n, choice->kernel->tile_n) - 1);
    const double bytes = ((double)(work->m + work->n) * (double)work->k * element_bytes +
                          (double)work->m * row_bytes) *
                         (double)work->batch;
    const double each = blocks / work->gpu.multiprocessors, idle_to_busy = ceil(each) / each - 1;
    // A few multiprocessors with less to do matter less than a few with nothing.
    return bytes / BYTES_PER_CYCLE *
           (1 + IDLE_SLOWDOWN * idle_to_busy * (each > 1 ? 1.5 * idle_to_busy : 1));
}

static double cluster_cycles(const Choice *choice, const Workload *work, double rounds) {
    const Cluster cluster = choice->partition.cluster;
    if (cluster.k == 1) return cluster.m * cluster.n > 1 ? PAIR : 0;
    const double partner_bytes =
        (double)min(round_up(work->m, 16), 64) * choice->kernel->tile_n * sizeof(float);
    const int hardships =
        (cluster.k > 2) + (workload_blocks(work, choice) > work->gpu.multiprocessors);
    return hardships * HARD_TO_PLACE +
           rounds *
               (SPLIT + (cluster.k - 1) * (EACH_PARTNER + partner_bytes / PARTNER_BYTES_PER_CYCLE));
}

// The limits overlap, but not perfectly, unless the tensor cores' part is long enough to settle in.
static double overlapped(double tensor, const double limits[], int count) {
    double largest = 0;
    for (int i = 0; i < count; i++) largest = fmax(largest, limits[i]);
    return largest + (overlapped_cycles(limits, count) - largest) / (1 + tensor / SETTLING_CYCLES);
}

// Once power limits the clock, a multiprocessor that idles in the last wave lets the others run
// faster. The fit's products end too soon to show that.
static double tiles_at_full_power(double mean_tiles, double tile_cycles) {
    const double UNTIL_LIMITED = 500e3, cycles = mean_tiles * tile_cycles;
    const double limited = fmax(1 - UNTIL_LIMITED / cycles, 0);
    return ceil(mean_tiles) - limited * (ceil(mean_tiles) - mean_tiles);
}

static double cycles(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const int splits = choice->partition.cluster.k, all = work->gpu.multiprocessors;
    const BlockWork block = describe_block(choice, work);
    const double blocks = workload_blocks(work, choice);
    const double steps = (double)ceil_div(choice->slice_depth, (int64_t)kernel->tile_k * splits);
    const double mean_tiles = blocks / (splits > 2 ? all * ROOM_FOR_LARGE_CLUSTERS : all);
    const double tiles_each = ceil(mean_tiles);
    const double rounds = ceil(tiles_each / kernel->gpu.blocks_per_multiprocessor);

    const Cluster cluster = choice->partition.cluster;
    const bool is_paired = cluster.m * cluster.n > 1;
    const double shortest_step = is_paired ? SHORTEST_PAIRED_STEP : SHORTEST_STEP;
    const double l2 = blocks * steps * block.requests / REQUESTS_PER_CYCLE;
    const double tensor =
        steps *
            fmax(tiles_at_full_power(mean_tiles, steps * block.tensor_cycles) * block.tensor_cycles,
                 rounds * shortest_step) +
        rounds * (EACH_TILE + block.storing_cycles);
    const double copying = tiles_each * (steps * block.copy_cycles + block.filling_cycles);
    const double writing = fmax(blocks / splits / all, 1) * block.written / WRITTEN_PER_CYCLE;
    // All the blocks that read a small operand queue for the same few lines.
    const double readers = (double)max(ceil_div(work->m, (int64_t)kernel->tile_m * cluster.m),
                                       ceil_div(work->n, (int64_t)kernel->tile_n * cluster.n));
    const double memory = device_memory_cycles(choice, work, blocks);
    const double limits[] = {tensor, readers * EACH_READER, copying, writing, l2, memory};
    const double near_limit = fmin(fmax(3 * memory / tensor - 0.75, 0), 1);
    const double waiting =
        steps * ((is_paired ? PAIR_SLOWDOWN * near_limit * memory / (steps + SHORT_K_STEPS) : 0) +
                 (splits > 1 && rounds > 1 ? LATE_CLUSTER_STEP : 0));
    const double energy =
        TENSOR_ENERGY * blocks / all * steps * block.tensor_cycles + REQUEST_ENERGY * l2;
    const double start =
        START + EACH_BLOCK * fmin(blocks, all * kernel->gpu.blocks_per_multiprocessor);
    const double end = block.written * 64 / kernel->tile_m / LAST_WRITTEN_PER_CYCLE;
    return start + overlapped(tensor, limits, sizeof limits / sizeof *limits) + energy + waiting +
           cluster_cycles(choice, work, rounds) + end;
}

// A cluster's tiles must make a square of the result.
static bool takes_triangle(const Choice *choice, const Workload *work) {
    const Cluster cluster = choice->partition.cluster;
    // The real form of split floats has two columns for each, but planes of bytes have one.
    const int parts =
        (work->traits & COMPLEX_TRAITS) && choice->kernel->packed_type != TYPE_I8 ? 2 : 1;
    return choice->kernel->tile_m * cluster.m * parts == choice->kernel->tile_n * cluster.n;
}

const Architecture SM90_ARCHITECTURE = {
    ON_HOPPER,
    .clusters =
        (const Cluster[]){{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 1, 2}, {1, 1, 4}, {1, 1, 8}, {0}},
    .cycles = cycles,
    .takes_triangle = takes_triangle,
    .promotes_ragged_k = true,
    .rounds_to_tf32 = true, // as TMA can
};
