#include "gpu/steps.h"

Gate gate_of(const Plan *plan, GateKind kind) {
    if (kind == GATE_NONE) return (Gate){0};
    // A value of s slices is little more than 2^(8 s - 1).
    const int bits_of_k = 64 - __builtin_clzll(problem_k(&plan->problem));
    return (Gate){
        kind, .most_slices = (64 - bits_of_k) / 8,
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
