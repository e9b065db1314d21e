// float32 as three bfloat16 components, or as two float16 components that are scaled line by line.
// The kernel takes each step of K as one stage for each component, from the smallest. If a value
// cannot be split, that launch does nothing, and a simt kernel, which otherwise does nothing, takes
// its place.
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

void plan_split_floats(Plan *plan) {
    Components *components = &plan->components;
    const Kernel *kernel = plan->choice.kernel;
    components->block = kernel->tile_k;
    components->counts[ROLE_A] = components->counts[ROLE_B] = FLOAT_COMPONENTS(kernel->packed_type);
    View sums;
    plan_reserve_sums(plan, &sums, kernel->sum_type, plan->choice.partition.slices);

    plan_components(plan, ROLE_A);
    plan_components(plan, ROLE_B);
    plan_add(plan, STEP_MULTIPLY_COMPONENTS, "out", &sums, &sums)->predicate = PREDICATE_IF_SPLIT;

    const int first_step = plan->step_count;
    plan->kernel = fastest_simt_kernel(TYPE_F32);
    plan_pack_operands(plan);
    plan_add(plan, STEP_MULTIPLY, "out", &sums, &sums);
    for (int i = first_step; i < plan->step_count; i++)
        plan->steps[i].predicate = PREDICATE_UNLESS_SPLIT;
    plan_finish_sums(plan, &sums);
}
