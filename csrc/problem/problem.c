#include "problem/problem.h"

#include "base/integers.h"

void problem_copy(Problem *to, const Problem *from) {
    for (Role role = 0; role < problem_roles(from); role++)
        view_copy(&to->views[role], &from->views[role]);
    to->arithmetic = from->arithmetic;
    to->alpha = from->alpha;
    to->beta = from->beta;
    to->transposed = from->transposed;
    to->is_reproducible = from->is_reproducible;
    to->spares_c = from->spares_c;
    to->is_layer = from->is_layer;
    to->scales_rows = from->scales_rows;
    to->activation = from->activation;
}

const char *role_name(const Problem *p, Role role) {
    static const char *const OF_PRODUCT[ROLE_COUNT] = {"a", "b", "c", "out"};
    static const char *const OF_LAYER[ROLE_COUNT] = {"x",   "weight", "residual",
                                                     "out", "bias",   "scale"};
    if (p->is_layer) return OF_LAYER[role];
    return OF_PRODUCT[p->transposed && role <= ROLE_B ? ROLE_B - role : role];
}

bool problem_reads(const Problem *p, Role role) {
    if (role <= ROLE_B) return problem_k(p) > 0;
    if (role == ROLE_C) return problem_reads_c(p);
    if (!p->is_layer || (role != ROLE_BIAS && role != ROLE_COLUMN_SCALE)) return false;
    return p->views[role].data || p->views[role].in_workspace;
}

bool problem_has_layer_terms(const Problem *p) {
    return p->is_layer &&
           (p->activation != ACTIVATION_NONE || problem_reads_c(p) || problem_scales_a(p) ||
            problem_reads(p, ROLE_BIAS) || problem_reads(p, ROLE_COLUMN_SCALE));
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

Status product_shape(View *d, const View *a, const View *b) {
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

// A vector is a matrix of one row on the left, and of one column on the right.
static void make_vectors_matrices(Problem *p) {
    if (p->b.rank == 1) {
        view_insert_axis(&p->b, 1);
        view_insert_axis(&p->c, p->c.rank);
        view_insert_axis(&p->d, p->d.rank);
    }
    if (p->a.rank == 1) {
        view_insert_axis(&p->a, 0);
        for (Role role = ROLE_C; role < problem_roles(p); role++) {
            view_insert_axis(&p->views[role], p->views[role].rank - 1);
        }
    }
}

static void broadcast_batch(View *operand, const View *d) {
    while (operand->rank < d->rank) view_insert_axis(operand, 0);
    for (int axis = 0; axis < row_axis(d); axis++) {
        if (operand->shape[axis] == 1) operand->strides[axis] = 0;
        operand->shape[axis] = d->shape[axis];
    }
}

static void transpose(Problem *p) {
    const View a = p->a;
    p->a = p->b;
    p->b = a;
    const Type a_type = p->arithmetic.a;
    p->arithmetic.a = p->arithmetic.b;
    p->arithmetic.b = a_type;
    for (Role role = ROLE_A; role <= ROLE_D; role++) {
        view_swap_axes(&p->views[role], row_axis(&p->d), column_axis(&p->d));
    }
    p->transposed = !p->transposed;
}

// Matrices that share one b, and whose rows follow each other evenly, are one taller product.
static void fold_batch_into_rows(Problem *p) {
    for (int axis = problem_batch_axes(p) - 1; axis >= 0; axis--) {
        const int64_t m = problem_m(p);
        const int rows = row_axis(&p->d);
        View *const end = p->views + problem_roles(p);
        bool folds = p->b.strides[axis] == 0;
        for (const View *view = p->views; view < end && m > 1; view++) {
            folds = folds && (view == &p->b || view->strides[axis] == m * view->strides[rows]);
        }
        for (View *view = p->views; view < end && folds; view++) {
            if (view != &p->b) {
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
    View *views[ROLE_COUNT];
    for (Role role = 0; role < ROLE_COUNT; role++) views[role] = &p->views[role];
    views_merge_axes(views, (int)problem_roles(p), problem_batch_axes(p));
}

void problem_normalize(Problem *p) {
    p->transposed = false;
    for (Role role = ROLE_C; role < problem_roles(p); role++) {
        if (role == ROLE_D || (role == ROLE_C ? problem_reads_c(p) : p->views[role].data != NULL))
            continue;
        view_copy(&p->views[role], &p->d);
        view_mark_unread(&p->views[role]);
    }
    make_vectors_matrices(p);
    broadcast_batch(&p->a, &p->d);
    broadcast_batch(&p->b, &p->d);
    if (scalar_is_zero(p->alpha) || problem_k(p) == 0) {
        if (!p->is_layer) p->alpha = SCALAR_ZERO;
        p->a.shape[column_axis(&p->a)] = p->b.shape[row_axis(&p->b)] = 0;
        view_mark_unread(&p->a);
        view_mark_unread(&p->b);
    }
    problem_merge_batch_axes(p);
    fold_batch_into_rows(p);
    if (p->is_layer) return;
    if (problem_batch_axes(p) > 0) {
        transpose(p);
        fold_batch_into_rows(p);
        transpose(p);
    }
    if (is_column_major(&p->d)) transpose(p);
}

bool problem_updates_c(const Problem *p) {
    return views_overlap(&p->d, &p->c) && views_coincide(&p->d, &p->c);
}

bool problem_overwrites_input(const Problem *p) {
    for (Role role = 0; role < problem_roles(p); role++) {
        if (role == ROLE_D || !views_overlap(&p->d, &p->views[role])) continue;
        if (role != ROLE_C || p->spares_c || !views_coincide(&p->d, &p->c)) return true;
    }
    return false;
}
