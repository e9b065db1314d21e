// The kernels that widen a quantized weight in registers: see gpu/kernels/weight_only.
#include <math.h>

#include "base/integers.h"
#include "select/architecture.h"
#include "select/fitted.h"
#include "select/passes.h"

FITTED(BYTES_PER_CYCLE, 2400)
FITTED(WIDENING, 250) // a step's issue slots, beside the tensor cores' time

FITTED(HOPPER_START, 3000)
FITTED(HOPPER_STEP_LATENCY, 450)
FITTED(HOPPER_EACH_ROW, 20) // to store a tile
FITTED(HOPPER_SPLIT, 1000)
FITTED(HOPPER_EACH_PARTNER, 8) // for each row

FITTED(PORTABLE_START, 3000)
FITTED(PORTABLE_STEP_LATENCY, 1200)

static double memory_cycles(const Choice *choice, const Workload *work) {
    const double weight =
        (double)work->n * (double)stored_bytes(workload_stored_type(work), work->k);
    return (weight + workload_bytes(work, choice, 2, 0)) / BYTES_PER_CYCLE;
}

static double tensor_cycles(const Kernel *kernel) {
    return (double)kernel->tile_m * kernel->tile_n * kernel->tile_k / kernel->rate;
}

static double count_steps(const Choice *choice, const Workload *work) {
    return (double)ceil_div(min(choice->slice_depth, work->k),
                            (int64_t)choice->kernel->tile_k * choice->partition.cluster.k);
}

static double cycles_on_hopper(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const int splits = choice->partition.cluster.k;
    const double room = work->gpu.multiprocessors * (splits > 2 ? 0.91 : 1);
    const double tiles_each = ceil(workload_blocks(work, choice) / room),
                 rounds = ceil(tiles_each / kernel->gpu.blocks_per_multiprocessor);
    const double steps = count_steps(choice, work);
    const double limits[] = {tiles_each * steps * fmax(tensor_cycles(kernel), WIDENING),
                             rounds * steps * HOPPER_STEP_LATENCY, memory_cycles(choice, work)};
    const double adding = HOPPER_SPLIT + HOPPER_EACH_PARTNER * (splits - 1) * kernel->tile_m;
    return HOPPER_START + overlapped_cycles(limits, sizeof limits / sizeof *limits) +
           rounds * (HOPPER_EACH_ROW * kernel->tile_m + (splits > 1 ? adding : 0));
}

static double portable_cycles(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const double tiles_each = ceil(workload_blocks(work, choice) / work->gpu.multiprocessors),
                 rounds = ceil(tiles_each / kernel->gpu.blocks_per_multiprocessor);
    const double steps = count_steps(choice, work);
    const double limits[] = {tiles_each * steps * tensor_cycles(kernel),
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
    .clusters = (const Cluster[]){{1, 1, 1}, {1, 1, 2}, {1, 1, 4}, {1, 1, 8}, {0}},
    .cycles = cycles_on_hopper,
};
