#include "plan/plan.h"

#include <stdlib.h>

#include "base/integers.h"

void plan_begin(Plan *plan, int device) {
    memset(plan, 0, offsetof(Plan, own_step));
    plan->device = device;
}

void plan_begin_trial(Plan *plan, int device) {
    plan_begin(plan, device);
    plan->is_trial = true;
}

void plan_clear(Plan *plan) {
    Step *step = plan->first ? plan->first->next : NULL;
    for (Step *next = NULL; step; step = next) {
        next = step->next;
        free(step);
    }
    (plan->is_trial ? plan_begin_trial : plan_begin)(plan, plan->device);
}

Status plan_check(const Plan *plan) {
    return plan->lacks_steps ? fail(STATUS_OUT_OF_MEMORY, "out of host memory") : STATUS_OK;
}

// Without memory for another, the last step is written over, so that planning can go on.
static Step *append_step(Plan *plan) {
    const bool is_first = plan->step_count++ == 0;
    Step *step = is_first ? &plan->own_step : plan->is_trial ? NULL : malloc(sizeof *step);
    if (!step) {
        plan->lacks_steps = true;
        return plan->last;
    }
    step->next = NULL;
    *(plan->last ? &plan->last->next : &plan->first) = step;
    return plan->last = step;
}

Step *plan_add(Plan *plan, StepKind kind, int device) {
    Step *step = append_step(plan);
    step->kind = kind;
    step->runs_on_host = device == HOST;
    step->predicate = (Predicate){.kind = PREDICATE_NONE};
    step->in_workspace_count = 0;
    step->guard.tiles = EVERY_TILE;
    if (plan->guard) step_set_guard(step, plan->guard);
    plan->works_on_host |= step->runs_on_host || step_is_transfer(step);
    return step;
}

void plan_predicate_steps_after(const Step *step, Predicate predicate,
                                const View operand_flags[2]) {
    for (Step *later = step->next; later; later = later->next) {
        later->predicate = predicate;
        step_set_flags(later, operand_flags);
    }
}

void plan_reserve(Plan *plan, View *view, int device, int64_t bytes) {
    int64_t *used = device == HOST ? &plan->host_workspace_bytes : &plan->device_workspace_bytes;
    view->data = (char *)(intptr_t)*used; // NOLINT(performance-no-int-to-ptr): an offset for now
    view->device = device;
    view->swapped = false;
    view->in_workspace = view->is_staged = true;
    *used += round_up(bytes, WORKSPACE_ALIGNMENT);
}

void plan_bind(Plan *plan, int device, char *workspace) {
    for (Step *step = plan->first; step; step = step->next) step_bind(step, device, workspace);
}
