#include "gpu/steps.h"

// The first whose being in use could make a 64-bit sum wrap. A value of s slices is little more
// than 2^(8 s - 1), and a and b together have one slice more than there are diagonals.
static int first_wide_diagonal(int64_t k) { return __builtin_clzll(k | 1) / 8 - 1; }

Gate gate_of(const Plan *plan, GateKind kind) {
    if (kind == GATE_NONE) return (Gate){0};
    return (Gate){
        kind, .diagonal = kind == GATE_IF_WIDE ? first_wide_diagonal(problem_k(&plan->problem)) : 0,
        .findings = {terms_finding(&plan->terms, ROLE_A), terms_finding(&plan->terms, ROLE_B)}};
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
