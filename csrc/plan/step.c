#include "plan/step.h"

#include <stdlib.h>

static void note_if_in_workspace(Step *step, View *member) {
    if (!member->in_workspace) return;
    if (step->in_workspace_count == MAX_STEP_VIEWS) abort(); // whoever added the view sees it
    step->in_workspace[step->in_workspace_count++] = member;
}

void step_set_view(Step *step, View *member, const View *view) {
    view_copy(member, view);
    note_if_in_workspace(step, member);
}

void step_set_problem(Step *step, Problem *member, const Problem *problem) {
    problem_copy(member, problem);
    FOR_EACH_ROLE (role, problem_roles(member)) note_if_in_workspace(step, &member->views[role]);
}

void step_set_flags(Step *step, const View flags[2]) {
    step_set_view(step, &step->operand_flags[ROLE_A], &flags[ROLE_A]);
    step_set_view(step, &step->operand_flags[ROLE_B], &flags[ROLE_B]);
}

void step_set_guard(Step *step, const StepGuard *guard) {
    memcpy(&step->guard, guard, offsetof(StepGuard, proven_count));
    step_set_view(step, &step->guard.proven_count, &guard->proven_count);
    step_set_view(step, &step->guard.verdicts, &guard->verdicts);
}

void step_bind(Step *step, int device, char *workspace) {
    for (int i = 0; i < step->in_workspace_count; i++)
        view_bind(step->in_workspace[i], device, workspace);
}
