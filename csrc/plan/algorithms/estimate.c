// Integer sums that may wrap on their way to a float result are made a second time, in float64, for
// the finish step to unwrap them by. After a split, that runs only if the values are large enough.
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

void plan_estimate(Plan *plan) {
    const Problem *p = &plan->problem;
    if (!problem_may_wrap(p)) return;
    Estimate *estimate = &plan->estimate;
    estimate->kernel = fastest_simt_kernel(TYPE_F64);
    // Digits and kernels both take a large uint64 for a small negative number.
    const bool is_u64[] = {p->arithmetic.a == TYPE_U64, p->arithmetic.b == TYPE_U64};
    const bool flags_tell = plan->has_components && !is_u64[ROLE_A] && !is_u64[ROLE_B];
    estimate->predicate = flags_tell ? PREDICATE_IF_WIDE : PREDICATE_NONE;
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        View *view = &estimate->operands[operand];
        view_copy(view, &p->views[operand]);
        if (is_u64[operand]) view->type = TYPE_U64;
        const Major major = estimate->majors[operand] = best_major(estimate->kernel, view, operand);
        plan_pack_view(plan, view, operand, TYPE_F64, major)->predicate = estimate->predicate;
    }
    plan_reserve_sums(plan, &estimate->sums, TYPE_F64, plan->choice.partition.slices);
    plan_add(plan, STEP_ESTIMATE, "out", &estimate->sums, &estimate->sums)->predicate =
        estimate->predicate;
    view_broadcast(&estimate->sums, &p->d);
}
