#include "problem/problem.h"

#include "base/integers.h"

void problem_begin(Problem *p, const char *const names[ROLE_COUNT]) {
    p->epilogue = PLAIN_EPILOGUE;
    p->ragged = (Ragged){RAGGED_NONE, 0, 0};
    p->format = PLAIN_FORMAT;
    p->groups = 0;
    p->names = names;
    p->transposed = p->is_reproducible = p->has_new_result = p->spares_c = p->scales_x = false;
    p->quantizes_x = p->is_symmetric = p->is_of_symmetric = p->is_chunk = false;
}

void problem_copy(Problem *to, const Problem *from) {
    FOR_EACH_ROLE (role, problem_roles(from)) view_copy(&to->views[role], &from->views[role]);
    memcpy(&to->arithmetic, &from->arithmetic, sizeof *to - offsetof(Problem, arithmetic));
}

bool problem_reads(const Problem *p, Role role) {
    if (role == ROLE_C) return problem_reads_c(p);
    return (problem_roles(p) & ~problem_outputs(p) & ROLE_BIT(role)) &&
           (!role_is_operand(role) || problem_k(p) > 0);
}

Type problem_x_scale_type(const Problem *p) {
    const Role x = problem_role(p, ROLE_A);
    const Type rounded = arithmetic_operand(&p->arithmetic, x);
    return p->views[x].type == TYPE_F64 && type_size(rounded) > 1 ? TYPE_F64 : TYPE_F32;
}

bool problem_has_regular_weight(const Problem *p) {
    const Format *format = &p->format;
    if (format->type == TYPE_NONE || format->depth % GROUP_UNIT != 0) return false;
    const RoleSet zeros = ROLE_BIT(ROLE_GROUP_ZERO) | ROLE_BIT(ROLE_GATE_ZERO);
    FOR_EACH_ROLE (role, problem_roles(p) & zeros) {
        if (p->views[role].type != TYPE_I8 || !type_is_integer(format->type)) return false;
    }
    return true;
}

RoleSet problem_roles_on_host(const Problem *p) {
    RoleSet roles = 0;
    FOR_EACH_ROLE (role, problem_roles(p))
        roles |= p->views[role].device == HOST ? ROLE_BIT(role) : 0;
    return roles;
}

void problem_redirect_sums(Problem *p, const View *sums) {
    view_copy(&p->d, sums);
    view_copy(&p->c, sums);
    view_mark_unread(&p->c);
    p->epilogue = PLAIN_EPILOGUE;
}

static int64_t length_from_end(const View *view, int position) {
    return position <= view->rank ? view->shape[view->rank - position] : 1;
}

static Status fail_on_inner_axes(const View *a, const View *b) {
    const char *hint = "";
    if (b->rank >= 2 && length_from_end(a, 1) == length_from_end(b, 1)) {
        hint = b->rank == 2 ? "; did you mean b.T?" : "; did you mean b.mT?";
    } else if (a->rank >= 2 && length_from_end(a, 2) == length_from_end(b, b->rank > 1 ? 2 : 1)) {
        hint = a->rank == 2 ? "; did you mean a.T?" : "; did you mean a.mT?";
    }
    return fail(STATUS_VALUE_ERROR, "a is %s and b is %s, but a's last axis must match b's %s%s",
                view_shape_text(a).text, view_shape_text(b).text,
                b->rank > 1 ? "second to last" : "length", hint);
}

static Status product_shape(View *d, const View *a, const View *b) {
    if (a->rank == 0 || b->rank == 0) {
        return fail(STATUS_VALUE_ERROR, "%s is a scalar, but an operand needs at least one axis",
                    a->rank == 0 ? "a" : "b");
    }
    if (length_from_end(a, 1) != length_from_end(b, b->rank > 1 ? 2 : 1)) {
        return fail_on_inner_axes(a, b);
    }
    d->rank = 0;
    for (int position = (int)max(a->rank, b->rank); position > 2; position--) {
        const int64_t of_a = length_from_end(a, position);
        const int64_t of_b = length_from_end(b, position);
        if (of_a != of_b && of_a != 1 && of_b != 1) {
            return fail(STATUS_VALUE_ERROR,
                        "a is %s and b is %s, but their batch axes must be equal or 1",
                        view_shape_text(a).text, view_shape_text(b).text);
        }
        d->shape[d->rank++] = of_a == 1 ? of_b : of_a;
    }
    if (a->rank > 1) d->shape[d->rank++] = view_rows(a);
    if (b->rank > 1) d->shape[d->rank++] = view_columns(b);
    return STATUS_OK;
}

Status problem_result_shape(const Problem *p, View *d) {
    TRY(product_shape(d, &p->a, &p->b));
    if (p->ragged.axis == RAGGED_ROWS) view_remove_axis(d, 0);
    if (p->ragged.axis != RAGGED_K) return STATUS_OK;
    view_insert_axis(d, 0);
    d->shape[0] = problem_experts(p);
    return STATUS_OK;
}

// A vector is a matrix of one row on the left, and of one column on the right.
static void make_vectors_matrices(Problem *p) {
    const bool a_is_vector = p->a.rank == 1, b_is_vector = p->b.rank == 1;
    if (a_is_vector) view_insert_axis(&p->a, 0);
    if (b_is_vector) view_insert_axis(&p->b, 1);
    FOR_EACH_ROLE (role, problem_roles(p) & EPILOGUE_ROLES) {
        View *view = &p->views[role];
        if (b_is_vector) view_insert_axis(view, view->rank);
        if (a_is_vector) view_insert_axis(view, view->rank - 1);
    }
}

static void broadcast_batch(View *operand, const View *d) {
    while (operand->rank < d->rank) view_insert_axis(operand, 0);
    for (int axis = 0; axis < row_axis(d); axis++) {
        if (operand->shape[axis] == 1) operand->strides[axis] = 0;
        operand->shape[axis] = d->shape[axis];
    }
}

void problem_transpose(Problem *p) {
    View a;
    view_copy(&a, &p->a);
    view_copy(&p->a, &p->b);
    view_copy(&p->b, &a);
    const Type a_type = p->arithmetic.a;
    p->arithmetic.a = p->arithmetic.b;
    p->arithmetic.b = a_type;
    FOR_EACH_ROLE (role, problem_roles(p)) {
        view_swap_axes(&p->views[role], row_axis(&p->d), column_axis(&p->d));
    }
    p->transposed = !p->transposed;
}

// Matrices that share one b, and whose rows follow each other evenly, are one taller product.
static void fold_batch_into_rows(Problem *p) {
    for (int axis = problem_batch_axes(p) - 1; axis >= 0; axis--) {
        const int64_t m = problem_m(p);
        const int rows = row_axis(&p->d);
        bool folds = p->b.strides[axis] == 0;
        FOR_EACH_ROLE (role, problem_roles(p) & ~B_ROLES) {
            const View *view = &p->views[role];
            folds = folds && (m <= 1 || view->strides[axis] == m * view->strides[rows]);
        }
        if (!folds) continue;
        FOR_EACH_ROLE (role, problem_roles(p)) {
            View *view = &p->views[role];
            if (!(B_ROLES & ROLE_BIT(role))) {
                if (m == 1) view->strides[rows] = view->strides[axis];
                view->shape[rows] *= view->shape[axis];
            }
            view_remove_axis(view, axis);
        }
    }
}

static bool is_column_major(const View *d) {
    return view_rows(d) > 1 && view_columns(d) > 1 &&
           magnitude(d->strides[row_axis(d)]) < magnitude(d->strides[column_axis(d)]);
}

void problem_merge_batch_axes(Problem *p) {
    if (problem_is_grouped(p)) return;
    View *views[ROLE_COUNT];
    int count = 0;
    FOR_EACH_ROLE (role, problem_roles(p)) views[count++] = &p->views[role];
    views_merge_axes(views, count, problem_batch_axes(p));
}

// Only then can it be transposed, or be symmetric.
static bool treats_operands_alike(const Problem *p) {
    return p->format.type == TYPE_NONE && !problem_is_grouped(p) &&
           epilogue_class(&p->epilogue) <= EPILOGUE_FULL;
}

// With no experts, all rows are past the last.
static void make_all_zeros(Problem *p) {
    p->epilogue = PLAIN_EPILOGUE;
    p->epilogue.alpha = SCALAR_ZERO;
    p->ragged.axis = RAGGED_NONE;
    p->format = PLAIN_FORMAT;
    p->groups = 0;
    p->quantizes_x = false;
    if (p->b.rank > p->a.rank) view_remove_axis(&p->b, 0);
}

static void give_all_one_rank(Problem *p) {
    if (p->ragged.axis == RAGGED_ROWS) {
        FOR_EACH_ROLE (role, problem_roles(p)) {
            if (p->views[role].rank < p->b.rank) view_insert_axis(&p->views[role], 0);
        }
        return;
    }
    make_vectors_matrices(p);
    broadcast_batch(&p->a, &p->d);
    FOR_EACH_ROLE (role, problem_roles(p) & B_ROLES) broadcast_batch(&p->views[role], &p->d);
}

void problem_normalize(Problem *p) {
    if (problem_experts(p) == 0) make_all_zeros(p);
    if (!problem_reads_c(p)) {
        view_copy(&p->c, &p->d);
        view_mark_unread(&p->c);
    }
    give_all_one_rank(p);
    if (scalar_is_zero(p->epilogue.alpha) || problem_k(p) == 0) {
        // Not even an infinite alpha makes anything of no products.
        if (epilogue_class(&p->epilogue) == EPILOGUE_LINEAR) p->epilogue.alpha = SCALAR_ZERO;
        p->a.shape[column_axis(&p->a)] = p->b.shape[row_axis(&p->b)] = 0;
        view_mark_unread(&p->a);
        view_mark_unread(&p->b);
    }
    if (problem_is_grouped(p)) return;
    problem_merge_batch_axes(p);
    fold_batch_into_rows(p);
    if (!treats_operands_alike(p)) return;

    if (problem_batch_axes(p) > 0) {
        problem_transpose(p);
        fold_batch_into_rows(p);
        problem_transpose(p);
    }
    if (is_column_major(&p->d)) problem_transpose(p);
}

bool problem_is_symmetric(const Problem *p) {
    if (p->a.data != p->b.data || p->a.type != p->b.type || p->a.swapped != p->b.swapped ||
        p->arithmetic.a != p->arithmetic.b || problem_m(p) != problem_n(p) || p->scales_x ||
        !treats_operands_alike(p))
        return false;
    View transposed;
    view_copy_transposed(&transposed, &p->b);
    return problem_k(p) > 0 && p->a.device == p->b.device &&
           p->a.in_workspace == p->b.in_workspace && views_coincide(&p->a, &transposed);
}

bool problem_updates_c(const Problem *p) {
    return views_overlap(&p->d, &p->c) && views_coincide(&p->d, &p->c);
}

bool problem_overwrites_input(const Problem *p) {
    if (p->has_new_result) return false;
    FOR_EACH_ROLE (role, problem_roles(p)) {
        if (role == ROLE_D || !views_overlap(&p->d, &p->views[role])) continue;
        if (role != ROLE_C || p->spares_c || !views_coincide(&p->d, &p->c)) return true;
    }
    return false;
}
