// The kernels of gpu/kernels/portable, which run on every GPU.
#include <math.h>

#include "base/integers.h"
#include "select/architecture.h"

static double cycles(const Choice *choice, const Workload *work) {
    const double STEP_LATENCY = 350; // when too few blocks hide it
    const double FILL_AND_DRAIN_STEPS = 3;
    const Kernel *kernel = choice->kernel;
    const double blocks_each = ceil(workload_blocks(work, choice) / work->gpu.multiprocessors);
    const double rounds = ceil(blocks_each / kernel->gpu.blocks_per_multiprocessor);
    const double step_work = (double)kernel->tile_m * kernel->tile_n * kernel->tile_k;
    const double step_cycles = fmax(blocks_each * step_work / kernel->rate, rounds * STEP_LATENCY);
    return ((double)ceil_div(choice->slice_depth, kernel->tile_k) + FILL_AND_DRAIN_STEPS) *
           step_cycles;
}

const Architecture PORTABLE_ARCHITECTURE = {
    .first_capability = 75,
    .last_capability = INT32_MAX,
    .requirement = "sm_75 (Turing) or later",
    .clusters = (const Cluster[]){{1, 1, 1}, {0}},
    .cycles = cycles,
    .alignment = GPU_ALIGNMENT,
    .reads_backwards = true,
    .largest_count = INT64_MAX,
};
