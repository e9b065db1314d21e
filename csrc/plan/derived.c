#include "plan/derived.h"

#include "plan/moves.h"

Step *plan_derive(Plan *plan, StepKind kind, const Problem *p, Role operand, const View *from,
                  View *const made[], int64_t start) {
    const Role callers = problem_role(p, operand) == ROLE_A ? ROLE_A : ROLE_B;
    const Retained *retained = &plan->retained;
    const int64_t offset = retained->offset + plan->derived_bytes[callers];
    plan->derived_bytes[callers] += plan->device_workspace_bytes - start;
    const bool is_retained =
        retained->operand == callers && plan->derived_bytes[callers] <= retained->bytes;
    if (is_retained) {
        for (View *const *view = made; *view; view++) (*view)->data += offset - start;
        plan->device_workspace_bytes = start;
        if (retained->is_filled) return NULL;
    }
    Step *step = plan_add_move(plan, kind, role_name(p, operand), made[0], from);
    // A later chunk may need it, whatever this one's verdicts are.
    if (is_retained) step->guard.tiles = EVERY_TILE;
    return step;
}

void spread_over_batch(View *view, const View *model) {
    for (int axis = 0; axis < row_axis(view); axis++) {
        if (view->shape[axis] == 1) view->strides[axis] = 0;
        view->shape[axis] = model->shape[axis];
    }
}
