// A plan's steps and workspace, and the steps that carry an array from anywhere to anywhere.
#include "plan/plan.h"

#include <string.h>

#include "base/integers.h"

void plan_begin(Plan *plan, int device) {
    plan->device = device;
    plan->host_workspace_bytes = plan->device_workspace_bytes = 0;
    plan->step_count = 0;
    plan->overwrites_input = plan->has_components = plan->combines = false;
    plan->choice.kernel = plan->estimate.kernel = NULL;
    plan->kept_components = (KeptComponents){0};
}

void plan_reserve(Plan *plan, View *view, int device, int64_t bytes) {
    int64_t *used = device == HOST ? &plan->host_workspace_bytes : &plan->device_workspace_bytes;
    view->data = (char *)(intptr_t)*used; // NOLINT(performance-no-int-to-ptr): an offset for now
    view->device = device;
    view->swapped = false;
    view->in_workspace = view->is_staged = true;
    *used += round_up(bytes, WORKSPACE_ALIGNMENT);
}

Step *plan_add(Plan *plan, StepKind kind, const char *subject, const View *to, const View *from) {
    Step *step = &plan->steps[plan->step_count++];
    step->kind = kind;
    step->predicate = PREDICATE_NONE;
    step->subject = subject;
    step->reads_input = strcmp(subject, "out") != 0;
    step->is_padded = false;
    view_copy(&step->to, to);
    view_copy(&step->from, from);
    return step;
}

// Adds a copy of `from` into the workspace, in the same order, and returns that copy.
// Broadcast axes stay broadcast.
View plan_add_staging_copy(Plan *plan, const char *subject, const View *from, int device,
                           Type type) {
    View compact = *from;
    view_collapse(&compact);
    View staged = compact;
    staged.type = type;
    plan_reserve(plan, &staged, device, view_lay_out_like(&staged, from));
    plan_add(plan, STEP_COPY, subject, &staged, &compact);
    view_broadcast(&staged, from);
    return staged;
}

// The link moves whole ranges, and host threads are slow at transposing. So the device's side of
// a transfer must be dense, and should be in the host side's order.
static bool can_cross_link(const View *on_device, const View *on_host) {
    View in_host_order = *on_device;
    view_lay_out_like(&in_host_order, on_host);
    return views_coincide(&in_host_order, on_device);
}

void plan_add_transfer(Plan *plan, const char *subject, const View *to, const View *from) {
    View source = *from;
    if (to->device == from->device) {
        if (views_overlap(to, from)) {
            source = plan_add_staging_copy(plan, subject, from, from->device, from->type);
        }
    } else if (from->device == HOST) {
        if (view_is_broadcast(from) || !can_cross_link(to, from)) {
            source = plan_add_staging_copy(plan, subject, from, to->device, to->type);
        }
    } else if (!can_cross_link(from, to)) {
        plan_reserve(plan, &source, from->device, view_lay_out_like(&source, to));
        plan_add(plan, STEP_COPY, subject, &source, from);
    }
    plan_add(plan, STEP_COPY, subject, to, &source);
}

void plan_copy(Plan *plan, const View *to, const View *from) {
    plan_begin(plan, to->device == HOST ? from->device : to->device);
    if (view_size(to) > 0) plan_add_transfer(plan, "x", to, from);
}

void plan_bind(Plan *plan, int device, char *workspace) {
    for (Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        view_bind(&step->to, device, workspace);
        view_bind(&step->from, device, workspace);
    }
    if (!plan->choice.kernel) return;
    for (Role role = 0; role < problem_roles(&plan->problem); role++) {
        view_bind(&plan->problem.views[role], device, workspace);
    }
    if (plan->combines) view_bind(&plan->combination.c, device, workspace);
    if (plan->estimate.kernel) {
        view_bind(&plan->estimate.operands[ROLE_A], device, workspace);
        view_bind(&plan->estimate.operands[ROLE_B], device, workspace);
        view_bind(&plan->estimate.sums, device, workspace);
    }
    if (!plan->has_components) return;
    Components *components = &plan->components;
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        view_bind(&components->views[operand], device, workspace);
        view_bind(&components->largest[operand], device, workspace);
    }
}

bool plan_works_on_host(const Plan *plan) {
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step_works_on_host(step)) return true;
    }
    return false;
}
