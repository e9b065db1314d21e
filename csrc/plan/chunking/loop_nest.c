#include "plan/chunking/loop_nest.h"

static int loop_of_axis(const Sweep *sweep, Role role, int axis) {
    if (axis < outer_loop(sweep)) return axis;
    const bool is_rows = axis == outer_loop(sweep);
    if (role == (is_rows ? ROLE_B : ROLE_A)) return k_loop(sweep);
    return is_rows == (sweep->inner == ROLE_A) ? inner_loop(sweep) : outer_loop(sweep);
}

int64_t loop_length(const Sweep *sweep, int loop) {
    const Problem *p = &sweep->problem;
    if (loop == k_loop(sweep)) return problem_k(p);
    return p->d.shape[loop_of_axis(sweep, ROLE_D, loop)]; // that mapping is its own inverse
}

bool loop_is_cut(const Sweep *sweep, int loop) {
    return sweep->tile[loop] < loop_length(sweep, loop);
}

int64_t loop_count(const Sweep *sweep, int loop) {
    return loop_is_cut(sweep, loop) ? divide_up(loop_length(sweep, loop), sweep->tile[loop]) : 1;
}

double count_all_tiles(const Sweep *sweep) {
    double count = 1;
    for (int loop = 0; loop <= k_loop(sweep); loop++) count *= (double)loop_count(sweep, loop);
    return count;
}

bool loop_shares(const Sweep *sweep, int loop, Role input) {
    const View *view = &sweep->problem.views[input];
    for (int axis = 0; axis < view->rank; axis++) {
        if (loop_of_axis(sweep, input, axis) == loop && view->strides[axis] != 0) return false;
    }
    return loop_is_cut(sweep, loop);
}

void box_measure(Box *box, const Sweep *sweep) {
    for (int loop = 0; loop <= k_loop(sweep); loop++) {
        box->length[loop] = smaller(sweep->tile[loop], loop_length(sweep, loop) - box->start[loop]);
    }
}

void box_narrow_view(const Box *box, const Sweep *sweep, Role role, int first_loop, View *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        const int loop = loop_of_axis(sweep, role, axis);
        view_narrow(view, axis, loop < first_loop ? 0 : box->start[loop], box->length[loop]);
    }
}

void box_problem(const Box *box, const Sweep *sweep, Problem *problem) {
    problem_copy(problem, &sweep->problem);
    for (Role role = 0; role < problem_roles(problem); role++) {
        box_narrow_view(box, sweep, role, 0, &problem->views[role]);
    }
}

void accumulate_into(Problem *tile, const View *sums, bool is_first) {
    view_copy(&tile->d, sums);
    view_copy(&tile->c, sums);
    if (is_first) view_mark_unread(&tile->c);
    tile->is_layer = false;
    tile->activation = ACTIVATION_NONE;
    tile->alpha = SCALAR_ONE;
    tile->beta = is_first ? SCALAR_ZERO : SCALAR_ONE;
    tile->arithmetic = arithmetic_for_sums(tile->arithmetic, sums->type);
}

void estimate_into(Problem *tile, const View *estimates, bool is_first) {
    tile->arithmetic.a = tile->arithmetic.b = tile->arithmetic.sum = TYPE_F64;
    accumulate_into(tile, estimates, is_first);
}
