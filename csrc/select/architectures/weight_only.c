// The kernels that widen a quantized weight in registers: see gpu/kernels/weight_only.
#include <math.h>

#include "base/integers.h"
#include "select/architecture.h"
#include "select/fitted.h"
#include "select/passes.h"

FITTED(BYTES_PER_CYCLE, 4710)
FITTED(INT8_OVER_INT4, 1.09) // in the time to widen them
FITTED(FLOAT8_OVER_INT4, 1.17)

FITTED(HOPPER_START, 468)
FITTED(HOPPER_WIDENING, 577)   // of a step, by a pair of consumers
FITTED(HOPPER_PROMOTING, 2.49) // for each of its rows
FITTED(HOPPER_SLICES, 2540)    // as the finish step keeps the next kernel from starting early
FITTED(HOPPER_EACH_TILE, 128)
FITTED(HOPPER_EACH_ROW, 43.7) // to store a tile
FITTED(HOPPER_SPLIT, 437)
FITTED(HOPPER_EACH_PARTNER, 6.96) // for each row

FITTED(PORTABLE_START, 4130)
FITTED(PORTABLE_WIDENING, 449)
FITTED(PORTABLE_STEP_LATENCY, 958)

static double memory_cycles(const Choice *choice, const Workload *work) {
    const double weight = (double)work->n *
                          (double)stored_bytes(workload_stored_type(work), work->k) *
                          (double)(work->traits & HAS_RAGGED_ROWS ? work->batch : 1);
    return (weight + workload_bytes(work, choice, 2, 0)) / BYTES_PER_CYCLE;
}

static double tensor_cycles(const Kernel *kernel) {
    return (double)kernel->tile_m * kernel->tile_n * kernel->tile_k / kernel->rate;
}

static double widening_over_int4(const Workload *work) {
    const Type type = workload_stored_type(work);
    return type == TYPE_I4 ? 1 : type == TYPE_I8 ? INT8_OVER_INT4 : FLOAT8_OVER_INT4;
}

static double count_steps(const Choice *choice, const Workload *work) {
    return (double)ceil_div(min(choice->slice_depth, work->k),
                            (int64_t)choice->kernel->tile_k * choice->partition.cluster.k);
}

// Clusters of more than two leave some multiprocessors of each GPC idle. The launcher leaves those
// that are busy no shared memory for the blocks that are then left over, so they take a second
// wave.
static double count_tiles_of_busiest(const Choice *choice, const Workload *work) {
    const int splits = choice->partition.cluster.k;
    const double evenly = workload_blocks(work, choice) / work->gpu.multiprocessors;
    const double tiles = ceil(evenly / (splits > 4 ? 0.75 : splits > 2 ? 0.91 : 1));
    const bool are_left_over =
        tiles > ceil(evenly) && evenly <= choice->kernel->gpu.blocks_per_multiprocessor;
    return are_left_over ? 2 * ceil(evenly) : tiles;
}

static double cycles_on_hopper(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const int splits = choice->partition.cluster.k;
    const double tiles_each = count_tiles_of_busiest(choice, work);
    const double steps = count_steps(choice, work);
    const double pairs = tiles_each * kernel->tile_n / 128; // of consumers
    const double issuing = HOPPER_WIDENING * widening_over_int4(work) +
                           (kernel->promotes ? HOPPER_PROMOTING * kernel->tile_m : 0);
    const double limits[] = {tiles_each * steps * tensor_cycles(kernel), pairs * steps * issuing,
                             memory_cycles(choice, work)};
    const double adding = HOPPER_SPLIT + HOPPER_EACH_PARTNER * (splits - 1) * kernel->tile_m;
    return HOPPER_START + overlapped_cycles(limits, sizeof limits / sizeof *limits) +
           (choice->partition.slices > 1 ? HOPPER_SLICES : 0) +
           pairs *
               (HOPPER_EACH_TILE + HOPPER_EACH_ROW * kernel->tile_m + (splits > 1 ? adding : 0));
}

static double portable_cycles(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const double tiles_each = ceil(workload_blocks(work, choice) / work->gpu.multiprocessors),
                 rounds = ceil(tiles_each / kernel->gpu.blocks_per_multiprocessor);
    const double steps = count_steps(choice, work);
    const double limits[] = {tiles_each * steps * tensor_cycles(kernel),
                             tiles_each * steps * PORTABLE_WIDENING * widening_over_int4(work),
                             rounds * (steps + 1) * PORTABLE_STEP_LATENCY,
                             memory_cycles(choice, work)};
    return PORTABLE_START + overlapped_cycles(limits, sizeof limits / sizeof *limits);
}

const Architecture PORTABLE_WEIGHT_ONLY_ARCHITECTURE = {
    ON_EVERY_GPU,
    .cycles = portable_cycles,
    .alignment = GPU_ALIGNMENT,
    .reads_backwards = true,
};

const Architecture SM90_WEIGHT_ONLY_ARCHITECTURE = {
    ON_HOPPER,
    .clusters = (const Cluster[]){{1, 1, 1}, {1, 1, 2}, {1, 1, 3}, {1, 1, 4}, {1, 1, 6}, {0}},
    .cycles = cycles_on_hopper,
};
