#include "gpu/steps.h"

Guard bound_guard(const Step *step) {
    const StepGuard *guard = &step->guard;
    if (guard->tiles == EVERY_TILE) return (Guard){.tiles = EVERY_TILE};
    return (Guard){guard->tiles, guard->tile_count, guard->least_proven,
                   (const uint64_t *)guard->proven_count.data};
}

Predicate bound_predicate(const Step *step, Predicate predicate) {
    predicate.guard = bound_guard(step);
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
        [STEP_MEASURE] = pass_over_lines_on_gpu,
        [STEP_REDUCE] = pass_over_lines_on_gpu,
        [STEP_SPLIT] = split_on_gpu,
        [STEP_MULTIPLY] = multiply_on_gpu,
        [STEP_PROVE] = pass_over_product_on_gpu,
        [STEP_JOIN] = pass_over_product_on_gpu,
        [STEP_GATE_GRADIENTS] = gate_gradients_on_gpu,
        [STEP_MIRROR] = mirror_on_gpu,
        [STEP_FINISH] = finish_on_gpu,
        [STEP_CENTRE] = pass_of_nearest_on_gpu,
        [STEP_SKETCH] = pass_of_nearest_on_gpu,
        [STEP_SELECT] = pass_of_nearest_on_gpu,
    };
    return LAUNCHERS[step->kind](scope, step);
}
