#include "plan/algorithms/residues.h"

#include <math.h>

#include "base/integers.h"
#include "plan/algorithms/companions.h"
#include "problem/formulas/residues.h"
#include "select/architecture.h"
#include "select/card.h"
#include "select/fitted.h"
#include "select/passes.h"

FITTED(PROOF_LAUNCHES, 50000) // with those of the way that is not taken
FITTED(RESIDUE_LAUNCHES, 20000)
FITTED(EACH_RESIDUE, 0.1)            // of the result, to make and to join it, on one multiprocessor
FITTED(PASS_EFFICIENCY, 0.7)         // beside device memory's peak
FITTED(BYTES_PER_MULTIPROCESSOR, 16) // in a cycle, which arithmetic and latency allow a pass

// Typical data passes the proof with room to spare: see docs/internals/residues.md. A sample spends
// some of that, and must be long enough to be typical itself.
int sample_stride(Type type, int64_t k) {
    const int64_t SHORTEST_SAMPLE = 1024;
    const int most = type == TYPE_F32 ? 6 : type == TYPE_F64 ? 2 : 1;
    return (int)max(min(k / SHORTEST_SAMPLE, most), 1);
}

static Type type_of(const Workload *work) {
    const Type sum = work->arithmetic.sum;
    return work->traits & COMPLEX_TRAITS ? type_complex(sum) : sum;
}

// Of one plane, with K in whole steps.
static Workload plane_of(const Workload *work) {
    Workload plane = *work;
    plane.m >>= type_is_complex(type_of(work));
    plane.n >>= type_is_complex(type_of(work));
    plane.k = round_up(work->k, RESIDUE_STEP);
    plane.traits &= IS_SYMMETRIC;
    plane.arithmetic = (Arithmetic){TYPE_I8, TYPE_I8, TYPE_I32, TYPE_I32, TYPE_I8};
    return plane;
}

static double product_cycles(const Choice *choice, const Workload *bytes) {
    const double ACHIEVED = 0.6; // of the peak, which is what mma.sync reaches on Hopper
    Choice of_bytes = choose_bytes_beside(choice);
    of_bytes.slice_depth = bytes->k;
    const Kernel *kernel = of_bytes.kernel;
    const double multiply_adds = workload_blocks(bytes, &of_bytes) * kernel->tile_m *
                                 kernel->tile_n * (double)bytes->k / bytes->gpu.multiprocessors;
    const double share = kernel->backend == BACKEND_WMMA ? ACHIEVED : 1;
    return fmax(kernel->gpu.architecture->cycles(&of_bytes, bytes),
                multiply_adds / (share * byte_rate(&bytes->gpu)));
}

// `blocks` is how many multiprocessors it could keep busy.
static double moving_cycles(const GpuTraits *gpu, double bytes, double blocks) {
    return bytes / fmin(PASS_EFFICIENCY * bytes_per_cycle(gpu),
                        BYTES_PER_MULTIPROCESSOR * fmin(fmax(blocks, 1), gpu->multiprocessors));
}

// Of passes that move so many bytes for each element of the operands.
static double operand_cycles(const Workload *plane, double bytes, double lines_in_block) {
    const int64_t sides[] = {plane->m, plane->traits & IS_SYMMETRIC ? 0 : plane->n};
    double cycles = 0;
    for (int i = 0; i < 2; i++) {
        const double lines = (double)sides[i] * (double)plane->batch;
        cycles +=
            moving_cycles(&plane->gpu, lines * (double)plane->k * bytes, lines / lines_in_block);
    }
    return cycles;
}

static double result_cycles(const Choice *choice, const Workload *plane, double bytes) {
    const double share = choice->is_triangular ? 0.5 : 1;
    return moving_cycles(&plane->gpu, share * workload_results(plane) * bytes, INFINITY);
}

double proof_cost(const Choice *choice, const Workload *work) {
    const double LINES_MEASURED_TOGETHER = 16;
    const Workload plane = plane_of(work);
    const double size = type_size(type_of(work)), stride = sample_stride(type_of(work), work->k);
    Workload sample = plane;
    sample.k = round_up(ceil_div(plane.k, (int64_t)stride), RESIDUE_STEP);
    sample.arithmetic.result = TYPE_BF16;
    return PROOF_LAUNCHES +
           operand_cycles(&plane, size + (size + 1) / stride, LINES_MEASURED_TOGETHER) +
           product_cycles(choice, &sample) + result_cycles(choice, &plane, type_size(TYPE_BF16));
}

double residues_cost(const Choice *choice, const Workload *work) {
    const Type type = type_of(work);
    const Workload plane = plane_of(work);
    Workload planes = plane;
    planes.batch *= RESIDUE_PLANES(type);
    const double bytes = type_size(type) + RESIDUE_PLANES(type);
    const double mirroring =
        choice->is_triangular ? result_cycles(choice, &plane, 2 * type_size(type)) : 0;
    const double residues = workload_results(&planes) / (choice->is_triangular ? 2 : 1);
    return proof_cost(choice, work) + RESIDUE_LAUNCHES +
           EACH_RESIDUE * residues / work->gpu.multiprocessors + operand_cycles(&plane, bytes, 1) +
           product_cycles(choice, &planes) + result_cycles(choice, &plane, bytes) + mirroring;
}
