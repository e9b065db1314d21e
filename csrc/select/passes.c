#include "select/passes.h"

#include <math.h>

#include "select/fitted.h"

Fitted *fitted_constants;

FITTED(PASS_LAUNCH, 5120)
FITTED(PASS_BYTES_PER_CYCLE, 2260)
FITTED(FINISH_LAUNCH, 4830)
FITTED(FINISH_EACH_SLICE, 31.1)
FITTED(FINISH_BYTES_PER_CYCLE, 4.13) // on each multiprocessor

double pass_cycles(double bytes) { return PASS_LAUNCH + bytes / PASS_BYTES_PER_CYCLE; }

double cycles_to_dequantize(const Workload *work) {
    const double each = 1 + sizeof(float), k = (double)work->k;
    const int64_t weights = work->traits & HAS_RAGGED_ROWS ? work->batch : 1;
    return (work->traits & HAS_GROUPS ? pass_cycles((double)(work->n * weights) * k * each) : 0) +
           (work->traits & QUANTIZES_X ? pass_cycles((double)(work->m * work->batch) * k * each)
                                       : 0);
}

double cycles_after_kernel(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    const double slices = (double)choice->partition.slices;
    const double written = workload_results(work) * slices * workload_written_size(work, choice);
    const double mirroring = choice->is_triangular ? pass_cycles(written) : 0;
    const bool breaks_symmetry = choice->is_triangular && (work->traits & (READS_C | HAS_VECTORS));
    if (slices == 1 && workload_launchers(work, kernel)[workload_epilogue_class(work)] &&
        !breaks_symmetry)
        return mirroring;
    const double bytes = workload_results(work) * slices * type_size(kernel->sum_type);
    return mirroring + FINISH_LAUNCH + FINISH_EACH_SLICE * slices +
           bytes / FINISH_BYTES_PER_CYCLE / work->gpu.multiprocessors;
}

double overlapped_cycles(const double limits[], int count) {
    double cubes = 0;
    for (int i = 0; i < count; i++) cubes += limits[i] * limits[i] * limits[i];
    return cbrt(cubes);
}

double cycles_in_waves(const Choice *choice, const Workload *work, BlocksCycles *cycles_of) {
    const double blocks = workload_blocks(work, choice);
    const double last =
        fmod(blocks, work->gpu.multiprocessors * choice->kernel->gpu.blocks_per_multiprocessor);
    return cycles_of(choice, work, blocks - last) + cycles_of(choice, work, last);
}
