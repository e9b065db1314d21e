// float32 as three bfloat16 terms, or as two float16 terms that are scaled line by line. The kernel
// takes each step of K as one stage for each term, from the smallest. If a value cannot be split,
// that launch does nothing, and a simt kernel, which otherwise does nothing, takes its place.
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

void plan_split_floats(Plan *plan) {
    Terms *terms = &plan->terms;
    const Kernel *kernel = plan->choice.kernel;
    terms->block = kernel->tile_k;
    terms->counts[ROLE_A] = terms->counts[ROLE_B] = FLOAT_TERMS(kernel->packed_type);
    View sums;
    plan_reserve_sums(plan, &sums, kernel->sum_type, plan->choice.division.planes);

    plan_terms(plan, ROLE_A);
    plan_terms(plan, ROLE_B);
    plan_add(plan, STEP_MULTIPLY_TERMS, "out", &sums, &sums)->gate = GATE_IF_SPLIT;

    const int first_step = plan->step_count;
    plan->kernel = fastest_simt_kernel(TYPE_F32);
    plan_pack_operands(plan);
    plan_add(plan, STEP_MULTIPLY, "out", &sums, &sums);
    for (int i = first_step; i < plan->step_count; i++) plan->steps[i].gate = GATE_UNLESS_SPLIT;
    plan_finish_sums(plan, &sums);
}
