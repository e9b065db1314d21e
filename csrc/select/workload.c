#include "select/workload.h"

#include "base/integers.h"

// An operand that has to be copied first gets a good pitch then.
static bool straddles(const View *operand) {
    const int slow_axis =
        row_axis(operand) + column_axis(operand) - view_fastest_matrix_axis(operand);
    const int64_t pitch = operand->strides[slow_axis];
    return operand->device != HOST && pitch % GPU_ALIGNMENT == 0 && pitch % GPU_CACHE_LINE != 0;
}

static bool allows_fp16x3(const Problem *p, const Options *options) {
    const Type wider = p->a.type > p->b.type ? p->a.type : p->b.type;
    return options->precision == PRECISION_FP16X3 && (wider == TYPE_F32 || wider == TYPE_F64);
}

Workload workload_of(const Problem *p, const Options *options, const GpuTraits *gpu) {
    const bool b_is_mn_major =
        type_size(p->arithmetic.b) == 2 && view_fastest_matrix_axis(&p->b) == column_axis(&p->b);
    const int traits = (straddles(&p->a) ? A_STRADDLES : 0) | (straddles(&p->b) ? B_STRADDLES : 0) |
                       (b_is_mn_major ? B_IS_MN_MAJOR : 0) |
                       (p->epilogue.vectors || problem_scales_x(p) ? HAS_VECTORS : 0) |
                       (p->epilogue.activation != ACTIVATION_NONE ? ACTIVATES : 0) |
                       (p->is_reproducible ? IS_REPRODUCIBLE : 0) |
                       (allows_fp16x3(p, options) ? ALLOWS_FP16X3 : 0) |
                       (options->kernel ? NAMES_KERNEL : 0);
    return (Workload){problem_m(p), problem_n(p),  problem_k(p), problem_real_products(p),
                      traits,       p->arithmetic, *gpu};
}

Workload workload_transposed(const Workload *work) {
    Workload transposed = *work;
    transposed.m = work->n;
    transposed.n = work->m;
    transposed.arithmetic.a = work->arithmetic.b;
    transposed.arithmetic.b = work->arithmetic.a;
    return transposed;
}

double workload_blocks(const Workload *work, const Choice *choice) {
    const Kernel *kernel = choice->kernel;
    const Cluster cluster = choice->partition.cluster;
    return (double)round_up(ceil_div(work->m, kernel->tile_m), cluster.m) *
           (double)round_up(ceil_div(work->n, kernel->tile_n), cluster.n) * cluster.k *
           (double)work->batch * (double)choice->partition.slices;
}
