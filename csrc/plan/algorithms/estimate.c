#include "plan/algorithms/estimate.h"

#include "plan/algorithms/companions.h"
#include "plan/operands.h"
#include "plan/sums.h"

// The first whose being in use could make a 64-bit sum wrap. A value of s digits is little more
// than 2^(8 s - 1), and a and b together have one digit more than there are diagonals.
static int first_wide_diagonal(int64_t k) { return __builtin_clzll(k | 1) / 8 - 1; }

const PartialSums *plan_estimates(Plan *plan, Problem *p, const Choice *choice,
                                  const View *operand_flags, PartialSums *estimates) {
    if (!problem_may_wrap(p)) return NULL;
    const Choice in_float64 = choose_simt_beside(choice, TYPE_F64, RAGGED_NONE);
    const Step *before = plan->last;
    // Digits and kernels both take a large uint64 for a small negative number.
    const bool has_u64 = p->arithmetic.a == TYPE_U64 || p->arithmetic.b == TYPE_U64;
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        View *view = &p->views[operand];
        if (arithmetic_operand(&p->arithmetic, operand) == TYPE_U64) view->type = TYPE_U64;
        plan_repack_operand(plan, p, operand, TYPE_F64,
                            operand_major(p, in_float64.kernel, operand));
    }
    plan_reserve_sums(plan, p, choice, TYPE_F64, 1, estimates);
    plan_add_multiply(plan, p, &in_float64, &estimates->view);
    if (!operand_flags || has_u64) return estimates;
    estimates->predicate =
        (Predicate){PREDICATE_IF_WIDE, .diagonal = first_wide_diagonal(problem_k(p))};
    plan_predicate_steps_after(before, estimates->predicate, operand_flags);
    return estimates;
}
