#include "gpu/steps.h"

Predicate bound_predicate(const Step *step, Predicate predicate) {
    for (Role operand = ROLE_A; operand <= ROLE_B && predicate.kind != PREDICATE_NONE; operand++)
        predicate.operand_flags[operand] = (const uint64_t *)step->operand_flags[operand].data;
    return predicate;
}

Status gpu_launch_step(const GpuScope *scope, const Step *step) {
    static StepLauncher *const LAUNCHERS[STEP_KINDS] = {
        [STEP_COPY] = copy_on_gpu,
        [STEP_CONJUGATE] = conjugate_on_gpu,
        [STEP_SCALE_ROWS] = scale_rows_on_gpu,
        [STEP_QUANTIZE] = quantize_on_gpu,
        [STEP_DEQUANTIZE] = dequantize_on_gpu,
        [STEP_SPLIT] = split_on_gpu,
        [STEP_MULTIPLY] = multiply_on_gpu,
        [STEP_MIRROR] = mirror_on_gpu,
        [STEP_FINISH] = finish_on_gpu,
    };
    return LAUNCHERS[step->kind](scope, step);
}
