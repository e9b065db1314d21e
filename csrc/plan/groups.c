#include "plan/groups.h"

#include "plan/operands.h"

// A kernel reads one group's scales for many rows at once, so those are neighbours.
static void reserve_x_scales(Plan *plan, View *scales, const View *x, int64_t depth) {
    view_copy_transposed(scales, x);
    scales->type = TYPE_F32;
    scales->shape[row_axis(scales)] = ceil_div(view_columns(x), depth);
    plan_reserve(plan, scales, plan->device, view_lay_out(scales));
    view_swap_axes(scales, row_axis(scales), column_axis(scales));
}

void plan_quantize_x(Plan *plan, Problem *p) {
    plan_bring_input(plan, p, ROLE_A);
    View from = p->a, *scales = &p->views[ROLE_X_GROUP_SCALE];
    p->a.type = p->format.type;
    plan_reserve_aligned(plan, &p->a, plan->device, column_axis(&p->a), false);
    reserve_x_scales(plan, scales, &p->a, p->format.depth);
    const QuantizedView to = {&p->a, scales, NULL, {p->format.type, 1, p->format.depth}};
    plan_add_quantize(plan, role_name(p, ROLE_A), &to, &from);
    p->groups |= ROLE_BIT(ROLE_X_GROUP_SCALE);
}

static View add_dequantized(Plan *plan, const Problem *p, Role operand, const QuantizedView *from) {
    View to = *from->values;
    to.type = arithmetic_operand(&p->arithmetic, operand);
    to.shape[column_axis(&to)] = problem_k(p);
    plan_reserve_aligned(plan, &to, plan->device, column_axis(&to), false);
    plan_add_dequantize(plan, role_name(p, operand), &to, from);
    return to;
}

// With its lines along the last axis, and once for a whole batch.
static const View *as_caller_has_it(View *to, const Problem *p, Role role) {
    if (role != ROLE_B && !problem_reads(p, role)) return NULL;
    view_copy_transposed(to, &p->views[role]);
    for (int axis = 0; axis < row_axis(to) && !problem_is_grouped(p); axis++) to->shape[axis] = 1;
    return to;
}

void plan_dequantize_operands(Plan *plan, Problem *p) {
    if (problem_reads(p, ROLE_X_GROUP_SCALE)) {
        const QuantizedView x = {
            &p->a, &p->views[ROLE_X_GROUP_SCALE], NULL, {p->format.type, 1, p->format.depth}};
        p->a = add_dequantized(plan, p, ROLE_A, &x);
    }
    FOR_EACH_ROLE (role, problem_roles(p) & B_ROLES) plan_bring_input(plan, p, role);
    View values, scales, zeros;
    const QuantizedView stored = {as_caller_has_it(&values, p, ROLE_B),
                                  as_caller_has_it(&scales, p, ROLE_GROUP_SCALE),
                                  as_caller_has_it(&zeros, p, ROLE_GROUP_ZERO), p->format};
    const View weight = add_dequantized(plan, p, ROLE_B, &stored);
    p->b.shape[row_axis(&p->b)] = problem_k(p);
    const View shape = p->b;
    view_copy_transposed(&p->b, &weight);
    view_broadcast(&p->b, &shape);
    p->groups = 0;
}
