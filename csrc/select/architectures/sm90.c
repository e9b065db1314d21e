// Hopper's kernels, in gpu/kernels/sm90. The constants are in cycles and bytes, and were fitted to
// timings of some 300 products, each with dozens of kernels and partitions, on an H200.
#include <math.h>

#include "base/integers.h"
#include "select/architecture.h"

// What one block does in a step, and at the end of a tile.
typedef struct {
    double tensor_cycles;
    double copy_cycles;
    double requests; // to L2
    double written;  // bytes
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
    const Type result = choice->partition.slices > 1 ? kernel->sum_type : work->arithmetic.result;
    // Below 64 columns, an instruction waits for shared memory to deliver a.
    const double width = fmax(kernel->tile_n, (64 + kernel->tile_n) / 2.0);
    return (BlockWork){
        .tensor_cycles = kernel->tile_m * width * kernel->tile_k / kernel->rate,
        .copy_cycles = a_lines * cycles_per_line(work->traits & A_STRADDLES) +
                       b_lines * cycles_per_line(b_straddles),
        .requests = a_lines * requests_per_line(work->traits & A_STRADDLES, cluster.n) +
                    b_lines * requests_per_line(b_straddles, cluster.m),
        .written = (double)(rows * columns * type_size(result)),
    };
}

static double device_memory_cycles(const Choice *choice, const Workload *work, double blocks) {
    const double BYTES_PER_CYCLE = 2500;
    const double PAIR_SLOWDOWN = 1.1; // each waits for the other's misses too
    const double IDLE_SLOWDOWN = 0.2; // for each idle multiprocessor to a busy one
    const int element_bytes = GPU_CACHE_LINE / choice->kernel->tile_k;
    // A row that several tiles write, each at its own time, costs a little more for each break.
    const double BREAK_BYTES = 16;
    const double row_bytes = (double)work->n * type_size(work->arithmetic.result) +
                             BREAK_BYTES * ((double)ceil_div(work->n, choice->kernel->tile_n) - 1);
    const double bytes = ((double)(work->m + work->n) * (double)work->k * element_bytes +
                          (double)work->m * row_bytes) *
                         (double)work->batch;
    const Cluster cluster = choice->partition.cluster;
    const double idle_to_busy = fmax(work->gpu.multiprocessors / blocks - 1, 0);
    return bytes / BYTES_PER_CYCLE * (cluster.m * cluster.n > 1 ? PAIR_SLOWDOWN : 1) *
           (1 + IDLE_SLOWDOWN * idle_to_busy);
}

static double cluster_cycles(const Choice *choice, const Workload *work, double rounds) {
    const double PAIR = 400, SPLIT = 660, EACH_PARTNER = 145, BYTES_PER_CYCLE = 11;
    const double HARD_TO_PLACE = 1500; // each: to be more than a pair, and to share multiprocessors
    const Cluster cluster = choice->partition.cluster;
    if (cluster.k == 1) return cluster.m * cluster.n > 1 ? PAIR : 0;
    const double partner_bytes =
        (double)min(round_up(work->m, 16), 64) * choice->kernel->tile_n * sizeof(float);
    const int hardships =
        (cluster.k > 2) + (workload_blocks(work, choice) > work->gpu.multiprocessors);
    return hardships * HARD_TO_PLACE +
           rounds * (SPLIT + (cluster.k - 1) * (EACH_PARTNER + partner_bytes / BYTES_PER_CYCLE));
}

// The limits overlap, but not perfectly, unless the tensor cores' part is long enough to settle in.
static double overlapped(double tensor, const double others[], int count) {
    const double SETTLING_CYCLES = 100000;
    double largest = tensor, cubes = tensor * tensor * tensor;
    for (int i = 0; i < count; i++) {
        largest = fmax(largest, others[i]);
        cubes += others[i] * others[i] * others[i];
    }
    return largest + (cbrt(cubes) - largest) / (1 + tensor / SETTLING_CYCLES);
}

static double cycles(const Choice *choice, const Workload *work) {
    const double SHORTEST_STEP = 150, EACH_TILE = 970, EACH_BLOCK = 5.5;
    const double REQUESTS_PER_CYCLE = 73, WRITTEN_PER_CYCLE = 22.5, LAST_WRITTEN_PER_CYCLE = 29;
    // Power limits the clock, so all work slows the whole GPU a little, even where there is time
    // for it.
    const double TENSOR_ENERGY = 0.05, REQUEST_ENERGY = 0.04;
    // A share of the multiprocessors: a cluster lies within one group of them.
    const double ROOM_FOR_LARGE_CLUSTERS = 0.91;

    const Kernel *kernel = choice->kernel;
    const int splits = choice->partition.cluster.k, all = work->gpu.multiprocessors;
    const BlockWork block = describe_block(choice, work);
    const double blocks = workload_blocks(work, choice);
    const double steps = (double)ceil_div(choice->slice_depth, (int64_t)kernel->tile_k * splits);
    const double tiles_each = ceil(blocks / (splits > 2 ? all * ROOM_FOR_LARGE_CLUSTERS : all));
    const double rounds = ceil(tiles_each / kernel->gpu.blocks_per_multiprocessor);

    const double l2 = blocks * steps * block.requests / REQUESTS_PER_CYCLE;
    const double tensor =
        steps * fmax(tiles_each * block.tensor_cycles, rounds * SHORTEST_STEP) + rounds * EACH_TILE;
    const double copying = tiles_each * steps * block.copy_cycles;
    const double writing = fmax(blocks / splits / all, 1) * block.written / WRITTEN_PER_CYCLE;
    const double limits[] = {copying, writing, l2, device_memory_cycles(choice, work, blocks)};
    const double energy =
        TENSOR_ENERGY * blocks / all * steps * block.tensor_cycles + REQUEST_ENERGY * l2;
    const double start = EACH_BLOCK * fmin(blocks, all * kernel->gpu.blocks_per_multiprocessor);
    const double end = block.written * 64 / kernel->tile_m / LAST_WRITTEN_PER_CYCLE;
    return start + overlapped(tensor, limits, sizeof limits / sizeof *limits) + energy +
           cluster_cycles(choice, work, rounds) + end;
}

const Architecture SM90_ARCHITECTURE = {
    .first_capability = 90,
    .last_capability = 90, // later ones dropped wgmma
    .requirement = "sm_90 (Hopper)",
    .clusters =
        (const Cluster[]){{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 1, 2}, {1, 1, 4}, {1, 1, 8}, {0}},
    .supersedes = BACKEND_BIT(BACKEND_WMMA),
    .cycles = cycles,
    // These three are TMA's.
    .alignment = 16,
    .rounds_to_tf32 = true,
    .largest_count = 1 << 30,
};
