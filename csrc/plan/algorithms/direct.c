// The kernel multiplies the operands as they are, once they are packed for it.
#include "plan/algorithms/algorithms.h"
#include "plan/algorithms/estimate.h"
#include "plan/operands.h"
#include "plan/sums.h"
#include "select/architecture.h"
#include "select/passes.h"

static int64_t supports(const Kernel *kernel, const Workload *work) {
    const int64_t deepest = kernel_deepest_slice(kernel, &work->arithmetic);
    if (kernel_is_on_host(kernel) || !kernel->gpu.architecture->deepest_slice) return deepest;
    return min(deepest, kernel->gpu.architecture->deepest_slice(kernel, work));
}

static double packing_cost(const Kernel *kernel, const Workload *work, Role operand) {
    const Architecture *architecture = kernel->gpu.architecture;
    const Type type = arithmetic_operand(&work->arithmetic, operand);
    const int64_t lines = operand == ROLE_A ? work->m : work->n;
    const int wide = type_size(kernel_input_type(kernel, type));
    const bool widens = wide != type_size(type) && !architecture->widens;
    const bool aligns = !architecture->reads_any_strides && lines > 1 &&
                        (work->traits & (operand == ROLE_A ? A_IS_MISALIGNED : B_IS_MISALIGNED));
    const double elements = (double)lines * (double)work->k * (double)work->batch;
    const bool transposes = !(kernel->gpu.majors & K_MAJOR);
    return widens || aligns || transposes ? pass_cycles(elements * (type_size(type) + wide)) : 0;
}

static double cost(const Choice *choice, const Workload *work) {
    const Kernel *kernel = choice->kernel;
    return packing_cost(kernel, work, ROLE_A) + packing_cost(kernel, work, ROLE_B) +
           kernel->gpu.architecture->cycles(choice, work) + cycles_after_kernel(choice, work);
}

static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    plan_pack_operand(plan, p, choice->kernel, operand);
}

// The emulator adds up each real product's slices before it combines them.
static void multiply_part_by_part(Plan *plan, const Problem *p, const Choice *choice,
                                  PartialSums *sums) {
    const int a_parts = 1 + type_is_complex(p->a.type), b_parts = 1 + type_is_complex(p->b.type);
    const Type type = choice->kernel->sum_type;
    plan_reserve_sums(plan, p, choice, type, a_parts * b_parts, sums);
    const int64_t each =
        sums->slices * view_rows(&sums->view) * view_columns(&sums->view) * type_size(type);
    sums->to_imaginary[ROLE_A] = (a_parts - 1) * each * b_parts;
    sums->to_imaginary[ROLE_B] = (b_parts - 1) * each;
    Choice whole = *choice;
    whole.is_triangular = false;
    Problem real;
    problem_copy(&real, p);
    real.a.type = real.b.type = type;
    for (int64_t i = 0; i < (int64_t)a_parts * b_parts; i++) {
        View own = sums->view;
        own.data += i * each;
        real.a.data = p->a.data + i / b_parts * type_size(type);
        real.b.data = p->b.data + i % b_parts * type_size(type);
        plan_add_multiply(plan, &real, &whole, &own);
    }
}

static void emit(Plan *plan, Problem *p, const Choice *choice) {
    if (kernel_is_on_host(choice->kernel) || can_fuse(p, choice)) {
        plan_add_multiply(plan, p, choice, NULL);
        plan_add_mirror(plan, p, choice, &p->d, 1);
        return;
    }
    PartialSums sums, estimates;
    if (p->is_reproducible && problem_has_complex_operand(p) && choice->partition.slices > 1) {
        multiply_part_by_part(plan, p, choice, &sums);
    } else {
        plan_reserve_sums(plan, p, choice, type_of_sums(p, choice->kernel), 1, &sums);
        if (sums.slices > 0) plan_add_multiply(plan, p, choice, &sums.view);
        plan_add_mirror(plan, p, choice, &sums.view, sums.slices);
    }
    plan_add_finish(plan, p, &sums, plan_estimates(plan, p, choice, NULL, &estimates));
}

const Algorithm DIRECT = {supports, cost, prepare, emit, .k_stretch = 1};
