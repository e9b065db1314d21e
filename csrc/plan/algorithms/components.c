#include "base/integers.h"
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

// The flags, each line's largest magnitude, and the components follow each other.
static void reserve_components(Plan *plan, Role operand, const View *from) {
    Components *components = &plan->components;
    const int k_axis = k_axis_of(from, operand);
    const int64_t start = plan->device_workspace_bytes;
    View *largest = &components->largest[operand], *to = &components->views[operand];
    plan->device_workspace_bytes += WORKSPACE_ALIGNMENT;
    view_copy(largest, from);
    largest->shape[k_axis] = 1;
    plan_reserve(plan, largest, plan->device,
                 plan_scales_components(plan) ? view_lay_out(largest) : 0);
    view_broadcast(largest, &plan->problem.views[operand]);

    view_copy(to, from);
    to->type = plan->choice.kernel->packed_type;
    to->shape[k_axis] =
        round_up(from->shape[k_axis], components->block) * components->counts[operand];
    const int inner = components->majors[operand] == K_MAJOR ? k_axis : mn_axis_of(from, operand);
    plan_reserve_aligned(plan, to, plan->device, inner, false);
    components->bytes[operand] = plan->device_workspace_bytes - start;
}

void plan_components(Plan *plan, Role operand) {
    Components *components = &plan->components;
    const View *view = &plan->problem.views[operand];
    plan->has_components = true;
    components->majors[operand] = best_major(plan->choice.kernel, view, operand);
    View from = *view, *to = &components->views[operand];
    view_collapse(&from);
    from.shape[k_axis_of(view, operand)] = view->shape[k_axis_of(view, operand)];

    const int64_t start = plan->device_workspace_bytes;
    reserve_components(plan, operand, &from);
    const KeptComponents *kept = &plan->kept_components;
    const bool is_kept = kept->operand == operand && components->bytes[operand] <= kept->bytes;
    if (is_kept) {
        plan->device_workspace_bytes = kept->offset;
        reserve_components(plan, operand, &from);
        plan->device_workspace_bytes = start;
    }
    if (!is_kept || !kept->are_made)
        plan_add(plan, STEP_SPLIT, role_name(&plan->problem, operand), to, &from)->operand =
            operand;
    for (int axis = 0; axis < row_axis(to); axis++) {
        if (to->shape[axis] == 1) to->strides[axis] = 0;
        to->shape[axis] = view->shape[axis];
    }
}
