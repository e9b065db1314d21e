// float32 as three bfloat16 components, or as two float16 components that are scaled line by line.
// The kernel takes each step of K as one stage for each component, from the smallest. If a value
// cannot be split, that launch does nothing, and a simt kernel, which otherwise does nothing, takes
// its place.
#include "plan/algorithms/algorithms.h"
#include "plan/algorithms/components.h"
#include "plan/operands.h"
#include "plan/sums.h"
#include "problem/formulas/components.h"

// One value that cannot be split changes how all others are summed, which is not reproducible.
static int64_t supports(const Kernel *kernel, const Workload *work) {
    const bool loses_digits = kernel->packed_type == TYPE_F16;
    if (loses_digits && !(work->traits & (ALLOWS_FP16X3 | NAMES_KERNEL))) return 0;
    return work->traits & IS_REPRODUCIBLE ? 0 : kernel_deepest_slice(kernel, &work->arithmetic);
}

static double cost(const Choice *choice, const Workload *work) {
    return split_cost(choice, work, 0);
}

// A split reads any strides.
static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    (void)choice;
    plan_bring_operand(plan, p, operand, TYPE_F32);
}

static void multiply_components(Plan *plan, const Problem *p, const Choice *choice,
                                const View *sums, Components *components) {
    const int count = FLOAT_COMPONENTS(choice->kernel->packed_type);
    components->block = choice->kernel->tile_k;
    components->counts[ROLE_A] = components->counts[ROLE_B] = count;
    plan_split_operands(plan, p, choice->kernel, components);

    Problem longer;
    problem_copy(&longer, p);
    view_copy(&longer.a, &components->views[ROLE_A]);
    view_copy(&longer.b, &components->views[ROLE_B]);
    Choice deeper = *choice;
    deeper.slice_depth *= count;
    step_reads_components(plan_add_multiply(plan, &longer, &deeper, sums), components,
                          (Predicate){.kind = PREDICATE_IF_SPLIT});
}

static void emit(Plan *plan, Problem *p, const Choice *choice) {
    if (problem_k(p) == 0) {
        DIRECT.emit(plan, p, choice);
        return;
    }
    PartialSums sums;
    const View *target = can_fuse(p, choice) ? NULL : &sums.view;
    if (target) plan_reserve_sums(plan, p, choice, TYPE_F32, 1, &sums);
    Components components;
    multiply_components(plan, p, choice, target, &components);

    const Step *before = plan->last;
    const Choice fallback = choose_simt_beside(choice, TYPE_F32);
    plan_pack_operand(plan, p, fallback.kernel, ROLE_A);
    plan_pack_operand(plan, p, fallback.kernel, ROLE_B);
    plan_add_multiply(plan, p, &fallback, target);
    plan_predicate_steps_after(before, (Predicate){.kind = PREDICATE_UNLESS_SPLIT},
                               components.flags);
    if (target) plan_add_finish(plan, p, &sums, NULL);
}

const Algorithm SPLIT_FLOATS = {supports, cost, prepare, emit, .k_stretch = 3};
