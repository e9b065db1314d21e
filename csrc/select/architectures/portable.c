// The pipelined kernel of gpu/kernels/portable, which runs on every GPU.
#include <math.h>

#include "base/integers.h"
#include "select/architecture.h"
#include "select/fitted.h"
#include "select/passes.h"

FITTED(START, 1140)
FITTED(STEP_LATENCY, 94.8)
FITTED(LONE_WARP_SLOWDOWN, 1.08) // with no other to hide its waits
FITTED(TILE_LATENCY, 2250)
FITTED(EACH_TILE, 942)
FITTED(EACH_SUM, 0.0159)
FITTED(WITH_C_SLOWDOWN, 1.75)
FITTED(STRAGGLING, 0.0763)     // of a tile: blocks that share a multiprocessor do not end together
FITTED(EXPOSED, 0.112)         // the share of a tile's start and end that no other block hides
FITTED(EACH_SUM_LATENCY, 64.2) // for each that a thread has
FITTED(L2_BYTES_PER_CYCLE, 50) // to each multiprocessor
FITTED(BYTES_PER_CYCLE, 3820)
FITTED(HANDING_ON, 6150)

static double cycles_of(const Choice *choice, const Workload *work, double tiles) {
    const int THREADS_THAT_FILL = 4 * 32; // a multiprocessor's schedulers
    const Kernel *kernel = choice->kernel;
    const int all = work->gpu.multiprocessors, streaming = choice->stream_k_blocks;
    const double tiles_each = streaming ? tiles / all : ceil(tiles / all);
    const double rounds =
        streaming ? tiles / streaming : ceil(tiles_each / kernel->gpu.blocks_per_multiprocessor);
    const double steps =
        (double)ceil_div(2 * min(choice->slice_depth, work->k), kernel->tile_k) / 2;
    const double sums = (double)kernel->tile_m * kernel->tile_n;
    const double step = sums * kernel->tile_k / kernel->rate;
    const double lone_step =
        STEP_LATENCY +
        LONE_WARP_SLOWDOWN * step * fmax((double)THREADS_THAT_FILL / kernel->gpu.threads, 1);
    const double storing = (work->traits & READS_C ? WITH_C_SLOWDOWN : 1) * sums;
    const double ends = TILE_LATENCY + storing / kernel->gpu.threads * EACH_SUM_LATENCY;

    const int size = type_size(kernel_input_type(kernel, work->arithmetic.a));
    const double lines = (double)(min(kernel->tile_m, work->m) + min(kernel->tile_n, work->n));
    const double limits[] = {
        tiles_each * (steps * step + EACH_TILE + storing * EACH_SUM),
        rounds * (steps * lone_step + ends),
        tiles_each * steps * kernel->tile_k * lines * size / L2_BYTES_PER_CYCLE,
        workload_bytes(work, choice, size, size) * tiles / workload_blocks(work, choice) /
            BYTES_PER_CYCLE,
    };
    const bool shares = !streaming && tiles_each > 1 && kernel->gpu.blocks_per_multiprocessor > 1;
    const double straggling = shares ? STRAGGLING * steps * step : 0;
    return overlapped_cycles(limits, sizeof limits / sizeof *limits) + EXPOSED * rounds * ends +
           straggling;
}

static double cycles(const Choice *choice, const Workload *work) {
    if (choice->stream_k_blocks == 0) return START + cycles_in_waves(choice, work, cycles_of);
    return START + HANDING_ON + cycles_of(choice, work, workload_blocks(work, choice));
}

// A block that finds its tile above the diagonal leaves at once.
static bool takes_triangle(const Choice *choice, const Workload *work) {
    (void)choice;
    (void)work;
    return true;
}

// For types of 16 bits and less, tf32, and any row that takes operands in one order only.
const Architecture PORTABLE_ARCHITECTURE = {
    ON_EVERY_GPU,
    .cycles = cycles,
    .takes_triangle = takes_triangle,
    .alignment = GPU_ALIGNMENT,
    .reads_backwards = true,
};

const Architecture STRIDED_ARCHITECTURE = {
    ON_EVERY_GPU,
    .cycles = cycles,
    .takes_triangle = takes_triangle,
    .reads_any_strides = true,
};
