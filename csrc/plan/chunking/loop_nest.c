#include "plan/chunking/loop_nest.h"

static int loop_of_axis(const LoopNest *nest, Role role, int axis) {
    if (axis < outer_loop(nest)) return axis;
    const bool is_rows = axis == outer_loop(nest);
    if (is_rows ? B_ROLES & ROLE_BIT(role) : role == ROLE_A) return k_loop(nest);
    return is_rows == (nest->inner == ROLE_A) ? inner_loop(nest) : outer_loop(nest);
}

int64_t loop_length(const LoopNest *nest, int loop) {
    const Problem *p = &nest->problem;
    if (loop == k_loop(nest)) return problem_k(p);
    const int axis = loop_of_axis(nest, ROLE_D, loop); // that mapping is its own inverse
    return axis == column_axis(&p->d) ? problem_n(p) : p->d.shape[axis];
}

int64_t loop_unit(const LoopNest *nest, int loop) {
    return loop == loop_of_axis(nest, ROLE_D, inner_loop(nest)) ? nest->problem.format.lines : 1;
}

bool loop_is_cut(const LoopNest *nest, int loop) {
    return nest->chunk[loop] < loop_length(nest, loop);
}

int64_t loop_count(const LoopNest *nest, int loop) {
    return loop_is_cut(nest, loop) ? ceil_div(loop_length(nest, loop), nest->chunk[loop]) : 1;
}

double count_all_chunks(const LoopNest *nest) {
    double count = 1;
    for (int loop = 0; loop <= k_loop(nest); loop++) count *= (double)loop_count(nest, loop);
    const double rows = (double)loop_count(nest, outer_loop(nest));
    return nest->is_symmetric ? count * (rows + 1) / (2 * rows) : count;
}

bool loop_shares(const LoopNest *nest, int loop, Role input) {
    const View *view = &nest->problem.views[input];
    for (int axis = 0; axis < view->rank; axis++) {
        if (loop_of_axis(nest, input, axis) == loop && view->strides[axis] != 0) return false;
    }
    return loop_is_cut(nest, loop);
}

void box_measure(Box *box, const LoopNest *nest) {
    for (int loop = 0; loop <= k_loop(nest); loop++) {
        box->length[loop] = min(nest->chunk[loop], loop_length(nest, loop) - box->start[loop]);
    }
}

void box_mirror(Box *box, const LoopNest *nest) {
    const int64_t row = box->start[outer_loop(nest)];
    box->start[outer_loop(nest)] = box->start[inner_loop(nest)];
    box->start[inner_loop(nest)] = row;
    box_measure(box, nest);
}

// Whether every chunk has all of that axis, whatever the length of its loop.
static bool stays_whole(const LoopNest *nest, Role role, int axis) {
    const Problem *p = &nest->problem;
    const int loop = loop_of_axis(nest, role, axis);
    if (role == ROLE_OFFSETS) return true;
    // Any chunk of rows may meet any expert.
    if (loop < outer_loop(nest)) return p->ragged.axis == RAGGED_ROWS;
    // Where K is counted in other units, it is not cut.
    if (loop == k_loop(nest)) return p->groups || role == ROLE_GATE_SCALE;
    // Every chunk of b's columns has a share in all of a reduction's.
    return problem_is_nearest(p) && role > ROLE_B && axis == inner_loop(nest);
}

void box_narrow_view(const Box *box, const LoopNest *nest, Role role, int first_loop, View *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        if (stays_whole(nest, role, axis)) continue;
        const int loop = loop_of_axis(nest, role, axis);
        const int64_t unit = GROUP_ROLES & ROLE_BIT(role) ? loop_unit(nest, loop) : 1;
        view_narrow(view, axis, loop < first_loop ? 0 : box->start[loop] / unit,
                    ceil_div(box->length[loop], unit));
    }
}

void box_problem(const Box *box, const LoopNest *nest, Problem *problem) {
    problem_copy(problem, &nest->problem);
    FOR_EACH_ROLE (role, problem_roles(problem)) {
        box_narrow_view(box, nest, role, 0, &problem->views[role]);
    }
    if (problem->ragged.axis == RAGGED_K) {
        problem->ragged.first_expert = box->start[0];
        problem->ragged.first_row = box->start[k_loop(nest)];
    } else if (problem->ragged.axis == RAGGED_ROWS) {
        problem->ragged.first_row = box->start[loop_of_axis(nest, ROLE_D, outer_loop(nest))];
    }
}

void first_box(const LoopNest *nest, int first_loop, Problem *problem) {
    Box box;
    for (int loop = 0; loop <= k_loop(nest); loop++) {
        box.start[loop] = 0;
        box.length[loop] = loop < first_loop ? nest->chunk[loop] : loop_length(nest, loop);
    }
    box_problem(&box, nest, problem);
}

void accumulate_into(Problem *chunk, const View *sums, bool is_first) {
    problem_redirect_sums(chunk, sums);
    if (!is_first) {
        view_copy(&chunk->c, sums);
        chunk->epilogue.beta = SCALAR_ONE;
    }
    chunk->arithmetic = arithmetic_for_sums(chunk->arithmetic, sums->type);
}

void continue_from_heaps(Problem *chunk, const View *heaps, int64_t first_point,
                         int64_t all_points) {
    view_copy(&chunk->c, heaps);
    chunk->epilogue.reduction.first_point = first_point;
    if (first_point + problem_n(chunk) == all_points) return;
    FOR_EACH_ROLE (output, problem_outputs(chunk)) {
        view_mark_unread(&chunk->views[output]);
        chunk->views[output].device = heaps->device; // so that nothing is downloaded
    }
}

void estimate_into(Problem *chunk, const View *estimates, bool is_first) {
    chunk->arithmetic.a = chunk->arithmetic.b = chunk->arithmetic.sum = TYPE_F64;
    accumulate_into(chunk, estimates, is_first);
}
