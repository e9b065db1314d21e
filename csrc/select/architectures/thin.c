// The kernel of gpu/kernels/memory_bound/thin.cu.
#include <math.h>

#include "base/integers.h"
#include "select/architecture.h"
#include "select/fitted.h"
#include "select/passes.h"

FITTED(START, 1270)
FITTED(STEP_LATENCY, 1940)
FITTED(TILE_LATENCY, 1450)
FITTED(EACH_STEP, 224)
FITTED(EACH_TILE, 1450)
FITTED(L2_BYTES_PER_CYCLE, 68.6) // to each multiprocessor
FITTED(BYTES_PER_CYCLE, 3180)

static double cycles_of(const Choice *choice, const Workload *work, double blocks) {
    const Kernel *kernel = choice->kernel;
    const double tiles_each = ceil(blocks / work->gpu.multiprocessors);
    const double rounds = ceil(tiles_each / kernel->gpu.blocks_per_multiprocessor);
    const double depth = (double)min(choice->slice_depth, work->k),
                 steps = ceil(depth / kernel->tile_k);
    const double few = (double)min(min(work->m, work->n), kernel->tile_m),
                 many = (double)min(max(work->m, work->n), kernel->tile_n);
    const double products = few * kernel->tile_n * kernel->tile_k;
    const int a_size = type_size(work->arithmetic.a), b_size = type_size(work->arithmetic.b);
    const double limits[] = {
        tiles_each * (steps * (EACH_STEP + products / kernel->rate) + EACH_TILE),
        rounds * (steps * STEP_LATENCY + TILE_LATENCY),
        tiles_each * depth * (few + many) * (double)max(a_size, b_size) / L2_BYTES_PER_CYCLE,
        workload_bytes(work, choice, a_size, b_size) * blocks / workload_blocks(work, choice) /
            BYTES_PER_CYCLE,
    };
    return overlapped_cycles(limits, sizeof limits / sizeof *limits);
}

static double cycles(const Choice *choice, const Workload *work) {
    return START + cycles_in_waves(choice, work, cycles_of);
}

// Other products would take so long that even tuning should not try.
static bool is_thin_enough(const Kernel *kernel, const Workload *work) {
    const int64_t MOST_TILES = 4;
    if (kernel->tile_m == 1) return work->m == 1 && work->n == 1;
    const bool is_square = kernel->tile_m == kernel->tile_n;
    return (is_square ? max : min)(work->m, work->n) <= MOST_TILES * kernel->tile_m;
}

static int64_t deepest_slice(const Kernel *kernel, const Workload *work) {
    const bool must_keep_order =
        (work->traits & IS_REPRODUCIBLE) && type_is_float(kernel->sum_type);
    const bool parts_would_part = kernel->tile_m == 1 && (work->traits & COMPLEX_TRAITS);
    if (must_keep_order || parts_would_part) return 0;
    return is_thin_enough(kernel, work) || (work->traits & NAMES_KERNEL) ? INT64_MAX : 0;
}

const Architecture THIN_ARCHITECTURE = {
    ON_EVERY_GPU,   .cycles = cycles, .deepest_slice = deepest_slice, .reads_any_strides = true,
    .widens = true,
};
