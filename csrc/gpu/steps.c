#include "gpu/steps.h"

// The first whose being in use could make a 64-bit sum wrap. A value of s digits is little more
// than 2^(8 s - 1), and a and b together have one digit more than there are diagonals.
static int first_wide_diagonal(int64_t k) { return __builtin_clzll(k | 1) / 8 - 1; }

Predicate predicate_of(const Plan *plan, PredicateKind kind) {
    if (kind == PREDICATE_NONE) return (Predicate){0};
    return (Predicate){
        kind,
        .diagonal = kind == PREDICATE_IF_WIDE ? first_wide_diagonal(problem_k(&plan->problem)) : 0,
        .operand_flags = {components_flags(&plan->components, ROLE_A),
                          components_flags(&plan->components, ROLE_B)}};
}

Status gpu_launch_step(const GpuScope *scope, const Plan *plan, const Step *step) {
    switch (step->kind) {
    case STEP_COPY: return copy_on_gpu(scope, plan, step);
    case STEP_QUANTIZE: return quantize_on_gpu(scope, plan, step);
    case STEP_SPLIT: return split_on_gpu(scope, plan, step);
    case STEP_FINISH: return finish_on_gpu(scope, plan, step);
    case STEP_COMBINE: return combine_on_gpu(scope, plan, step);
    default: return multiply_on_gpu(scope, plan, step);
    }
}
