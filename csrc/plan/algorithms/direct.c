// The kernel multiplies the operands as they are, once they are packed for it.
#include "plan/algorithms/algorithms.h"
#include "plan/algorithms/estimate.h"
#include "plan/operands.h"
#include "plan/sums.h"
#include "select/architecture.h"

static int64_t supports(const Kernel *kernel, const Workload *work) {
    return kernel_deepest_slice(kernel, &work->arithmetic);
}

// Packing for a layout is left out, so that no layout changes the back end.
static double widening_cost(const Kernel *kernel, Type type, int64_t lines, const Workload *work) {
    const double LAUNCH = 3500, BYTES_PER_CYCLE = 1400;
    const int wide = type_size(kernel_input_type(kernel, type));
    if (wide == type_size(type)) return 0;
    const double elements = (double)lines * (double)work->k * (double)work->batch;
    return LAUNCH + elements * (type_size(type) + wide) / BYTES_PER_CYCLE;
}

static double cost(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    return widening_cost(kernel, work->arithmetic.a, work->m, work) +
           widening_cost(kernel, work->arithmetic.b, work->n, work) +
           kernel->gpu.architecture->cycles(choice, work) + finish_cost(choice, work);
}

static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    plan_pack_operand(plan, p, choice->kernel, operand);
}

static void emit(Plan *plan, Problem *p, const Choice *choice) {
    if (kernel_is_on_host(choice->kernel) || can_fuse(p, choice)) {
        plan_add_multiply(plan, p, choice, NULL);
        return;
    }
    PartialSums sums, estimates;
    plan_reserve_sums(plan, p, choice, choice->kernel->sum_type, 1, &sums);
    if (sums.slices > 0) plan_add_multiply(plan, p, choice, &sums.view);
    plan_add_finish(plan, p, &sums, plan_estimates(plan, p, choice, NULL, &estimates));
}

const Algorithm DIRECT = {supports, cost, prepare, emit, .k_stretch = 1};
