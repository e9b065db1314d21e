#include "select/workload.h"

#include <math.h>

#include "base/integers.h"
#include "problem/gate.h"

// An operand that has to be copied first gets a good pitch then.
static int pitch_trait(const View *operand, Trait straddles, Trait is_misaligned) {
    const int slow_axis =
        row_axis(operand) + column_axis(operand) - view_fastest_matrix_axis(operand);
    const int64_t pitch = operand->strides[slow_axis];
    if (operand->device == HOST || pitch % GPU_CACHE_LINE == 0) return 0;
    return pitch % GPU_ALIGNMENT == 0 ? straddles : is_misaligned;
}

static bool allows_fp16x3(const Problem *p, const Options *options) {
    const Type wider = p->a.type > p->b.type ? p->a.type : p->b.type;
    return options->precision == PRECISION_FP16X3 && (wider == TYPE_F32 || wider == TYPE_F64);
}

static int weight_traits(const Problem *p) {
    const Format *format = &p->format;
    const bool is_block_float8 = format->lines % FLOAT8_BLOCK == 0 &&
                                 format->depth == FLOAT8_BLOCK && format->type == TYPE_E4M3;
    const bool is_readable = problem_has_regular_weight(p) && (!p->quantizes_x || is_block_float8);
    return (is_readable ? stored_as(format->type) : 0) | (p->groups ? HAS_GROUPS : 0) |
           (format->depth < problem_k(p) ? HAS_SEVERAL_GROUPS : 0) |
           (p->quantizes_x ? QUANTIZES_X : 0);
}

// Its queries become one matrix, and a larger one always runs in chunks.
static Workload workload_of_nearest(const Problem *p, int traits, const GpuTraits *gpu) {
    const int64_t LONGEST_EDGE = 1 << 18;
    Arithmetic of_estimates = p->arithmetic;
    of_estimates.result = of_estimates.sum;
    return (Workload){min(problem_batch(p) * problem_m(p), LONGEST_EDGE),
                      min(problem_n(p), LONGEST_EDGE),
                      problem_k(p),
                      1,
                      traits | REDUCES,
                      of_estimates,
                      *gpu};
}

Workload workload_of(const Problem *p, const Options *options, const GpuTraits *gpu) {
    const bool b_is_mn_major =
        type_size(p->arithmetic.b) == 2 && view_fastest_matrix_axis(&p->b) == column_axis(&p->b);
    const int traits =
        pitch_trait(&p->a, A_STRADDLES, A_IS_MISALIGNED) |
        pitch_trait(&p->b, B_STRADDLES, B_IS_MISALIGNED) | (b_is_mn_major ? B_IS_MN_MAJOR : 0) |
        (p->epilogue.vectors || (problem_scales_x(p) && !p->quantizes_x) ? HAS_VECTORS : 0) |
        (p->epilogue.activation != ACTIVATION_NONE && !p->epilogue.gate ? ACTIVATES : 0) |
        (p->is_reproducible ? IS_REPRODUCIBLE : 0) |
        (allows_fp16x3(p, options) ? ALLOWS_FP16X3 : 0) | (options->kernel ? NAMES_KERNEL : 0) |
        (type_is_complex(p->a.type) ? A_IS_COMPLEX : 0) |
        (type_is_complex(p->b.type) ? B_IS_COMPLEX : 0) |
        (problem_is_symmetric(p) ? IS_SYMMETRIC : 0) | (problem_reads_c(p) ? READS_C : 0) |
        weight_traits(p);
    if (problem_is_nearest(p)) return workload_of_nearest(p, traits, gpu);
    Workload work = {problem_m(p) << type_is_complex(p->a.type),
                     problem_n(p) << type_is_complex(p->b.type),
                     problem_k(p),
                     problem_batch(p),
                     traits | (p->ragged.axis == RAGGED_K ? HAS_RAGGED_K : 0),
                     p->arithmetic,
                     *gpu};
    if (problem_may_pair(p)) {
        work.traits |= PAIRS;
        work.n *= 2;
    }
    return p->ragged.axis == RAGGED_ROWS ? workload_among_experts(work, problem_experts(p)) : work;
}

Workload workload_among_experts(Workload work, int64_t experts) {
    work.traits |= HAS_RAGGED_ROWS;
    work.batch = max(min(experts, work.m), 1);
    work.m = ceil_div(work.m, work.batch);
    return work;
}

Workload workload_unfused(const Workload *work) {
    Workload each = *work;
    if (work->traits & PAIRS) each.n /= 2;
    each.traits &= ~FUSING_TRAITS;
    return each;
}

Workload workload_transposed(const Workload *work) {
    Workload transposed = *work;
    transposed.m = work->n;
    transposed.n = work->m;
    transposed.arithmetic.a = work->arithmetic.b;
    transposed.arithmetic.b = work->arithmetic.a;
    if (__builtin_parityll(work->traits & COMPLEX_TRAITS)) transposed.traits ^= COMPLEX_TRAITS;
    return transposed;
}

int workload_written_size(const Workload *work, const Choice *choice) {
    return type_size(choice->partition.slices > 1 ? choice->kernel->sum_type
                                                  : type_part(work->arithmetic.result));
}

double workload_bytes(const Workload *work, const Choice *choice, int a_size, int b_size) {
    const int64_t slices = choice->partition.slices;
    const double passes = slices == 1 && (work->traits & READS_C) ? 2 : (double)slices;
    return ((double)work->m * a_size + (double)work->n * b_size) * (double)work->k *
               (double)work->batch +
           workload_results(work) * passes * workload_written_size(work, choice);
}

double workload_blocks(const Workload *work, const Choice *choice) {
    const Kernel *kernel = choice->kernel;
    const Cluster cluster = choice->partition.cluster;
    const bool swaps = kernel->gpu.strands > 0 && work->m > work->n;
    const double down = (double)ceil_div(swaps ? work->n : work->m,
                                         (int64_t)kernel->tile_m * cluster.m),
                 across = (double)ceil_div(swaps ? work->m : work->n,
                                           (int64_t)kernel->tile_n * cluster.n);
    const double clusters =
        choice->is_triangular ? (down * across + fmax(down, across)) / 2 : down * across;
    return clusters * cluster.m * cluster.n * cluster.k * (double)work->batch *
           (double)choice->partition.slices;
}
