#include "core/cost.h"

#include <math.h>

#include "core/integers.h"

static const double STEP_LATENCY = 350; // of one stage, when too few blocks hide it
static const double FILL_AND_DRAIN_STEPS = 3;
static const double LAUNCH_CYCLES = 5000;
static const double MEMORY_BYTES_PER_CYCLE = 12; // each multiprocessor's share

double predict_cycles(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const Division *division = &choice->division;
    const double blocks = (double)divide_up(work->m, kernel->tile_m) *
                          (double)divide_up(work->n, kernel->tile_n) * (double)work->batch *
                          (double)division->planes * division->cluster.k;
    const double blocks_each = ceil(blocks / work->gpu.multiprocessors);
    const double rounds = ceil(blocks_each / kernel->gpu.blocks_per_multiprocessor);
    const double step_work = (double)kernel->tile_m * kernel->tile_n * kernel->tile_k;
    const double step_cycles = fmax(blocks_each * step_work / kernel->rate, rounds * STEP_LATENCY);
    const double steps =
        (double)divide_up(choice->plane_depth, kernel->tile_k * division->cluster.k);
    double cycles = (steps + FILL_AND_DRAIN_STEPS) * step_cycles;
    if (division->planes > 1) {
        const double partial_bytes = (double)work->m * (double)work->n * (double)work->batch *
                                     (double)division->planes * type_size(kernel->sum_type);
        cycles +=
            LAUNCH_CYCLES + 2 * partial_bytes / MEMORY_BYTES_PER_CYCLE / work->gpu.multiprocessors;
    }
    return cycles;
}
