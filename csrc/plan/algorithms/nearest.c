// A search on a GPU: the chosen kernel estimates every score, and the select step works out exactly
// those that may matter. See docs/internals/nearest.md.
#include "plan/algorithms/nearest.h"

#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"
#include "plan/sums.h"

// Exact scores are of the rows as they are.
static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    (void)choice;
    plan_bring_input(plan, p, operand);
}

void plan_reserve_heaps(Plan *plan, View *heaps, const View *values) {
    _Static_assert(sizeof(Neighbour) == 2 * sizeof(double), "it must take one element");
    view_copy(heaps, values);
    heaps->type = TYPE_C128;
    if (view_columns(values) > MOST_NEIGHBOURS_ON_CHIP) heaps->shape[column_axis(heaps)] *= 2;
    plan_reserve(plan, heaps, plan->device, view_lay_out(heaps));
}

// The queries become one matrix, whose rows are all there. The other arrays that have their axes
// are dense already.
static void flatten_queries(Plan *plan, Problem *p) {
    if (problem_k(p) > 0 && (problem_batch_axes(p) > 0 || view_is_broadcast(&p->a))) {
        View dense = p->a;
        plan_reserve_aligned(plan, &dense, plan->device, column_axis(&dense), false);
        plan_add_move(plan, STEP_COPY, role_name(p, ROLE_A), &dense, &p->a);
        p->a = dense;
    }
    const int64_t rows = problem_batch(p) * problem_m(p);
    FOR_EACH_ROLE (role, problem_roles(p)) {
        View *view = &p->views[role];
        if (view->rank > 2 && role > ROLE_B) view_lay_out(view);
        while (view->rank > 2) view_remove_axis(view, 0);
        if (role != ROLE_B) view->shape[0] = rows;
    }
}

static void reserve_matrix(Plan *plan, View *view, Type type, int64_t rows, int64_t columns) {
    view->type = type;
    view->rank = 2;
    view->shape[0] = rows;
    view->shape[1] = columns;
    plan_reserve_aligned(plan, view, plan->device, 1, false);
}

// Tensor cores chop each term to about 2^-24 of the largest; Turing's keep the fewest bits.
static Filter filter_of(const Problem *p, const Choice *choice) {
    const Reduction *reduction = &p->epilogue.reduction;
    const int64_t terms = min(problem_k(p), choice->slice_depth) + choice->partition.slices;
    const double of_sum = type_is_float(p->arithmetic.a) ? 0x1p-22 * (double)terms : 0;
    return filter_for(reduction->metric, p->arithmetic.a, reduction->has_sketches, problem_k(p),
                      of_sum);
}

static void add_pass(Plan *plan, StepKind kind, const NearestPass *pass) {
    Step *step = plan_add(plan, kind, plan->device);
    memcpy(&step->nearest, pass, offsetof(NearestPass, views));
    for (int i = 0; i < NEAREST_VIEWS; i++)
        step_set_view(step, &step->nearest.views[i], &pass->views[i]);
}

// Leaves `estimate` with the operands of the product.
static void describe_rows(Plan *plan, NearestPass *pass, Problem *estimate) {
    const int64_t depth = problem_k(estimate), points = problem_n(estimate);
    const int64_t sets = ceil_div(points, POINTS_PER_ERROR);
    reserve_matrix(plan, &pass->adjustments, TYPE_F32, 1, sets * POINTS_PER_ERROR);
    reserve_matrix(plan, &pass->errors, TYPE_U64, 1, sets);
    if (pass->filter.has_sketches) {
        reserve_matrix(plan, &pass->centres, TYPE_F64, 1, start_of_centre(ROLE_B + 1, depth));
        add_pass(plan, STEP_CENTRE, pass);
        reserve_matrix(plan, &pass->sketch, TYPE_F16, problem_m(estimate), depth);
        reserve_matrix(plan, &pass->bounds, TYPE_U8, 1,
                       problem_m(estimate) * (int64_t)sizeof(QueryBounds));
        pass->sketched.role = ROLE_A;
        pass->sketched.name = role_name(estimate, ROLE_A);
        add_pass(plan, STEP_SKETCH, pass);
        view_copy(&estimate->a, &pass->sketch);
        reserve_matrix(plan, &pass->sketch, TYPE_F16, points, depth);
        view_copy_transposed(&estimate->b, &pass->sketch);
    }
    pass->sketched.role = ROLE_B;
    pass->sketched.name = role_name(estimate, ROLE_B);
    add_pass(plan, STEP_SKETCH, pass);
}

// The adjustments are the epilogue's bias, or its scale.
static void reduce_to_bins(Plan *plan, NearestPass *pass, Problem *estimate, Reduction reduction) {
    const int64_t points = view_columns(&pass->adjustments);
    pass->bin_size = reduction.bin_size;
    reserve_matrix(plan, &pass->estimates, TYPE_F32, problem_m(estimate),
                   points / pass->bin_size * (int64_t)(sizeof(BinTop) / sizeof(float)));
    problem_redirect_sums(estimate, &pass->estimates);
    const Role role = pass->filter.multiplies ? ROLE_WEIGHT_SCALE : ROLE_BIAS;
    view_copy(&estimate->views[role], &pass->adjustments);
    estimate->epilogue.vectors = ROLE_BIT(role);
    estimate->epilogue.reduction = reduction;
    estimate->epilogue.reduction.kind = REDUCE_TO_BINS;
    estimate->arithmetic.epilogue = estimate->arithmetic.result = TYPE_F32;
}

static void keep_sums(Plan *plan, NearestPass *pass, Problem *estimate) {
    pass->bin_size = 1;
    estimate->arithmetic.result = estimate->arithmetic.sum;
    reserve_matrix(plan, &pass->estimates, estimate->arithmetic.sum, problem_m(estimate),
                   problem_n(estimate));
    problem_redirect_sums(estimate, &pass->estimates);
}

static void emit(Plan *plan, Problem *p, const Choice *choice) {
    flatten_queries(plan, p);
    const Reduction reduction = p->epilogue.reduction;
    NearestPass pass = {filter_of(p, choice), .first_point = reduction.first_point};
    view_copy(&pass.rows[ROLE_A], &p->a);
    view_copy_transposed(&pass.rows[ROLE_B], &p->b);
    view_copy(&pass.heaps, &p->c);
    view_copy(&pass.values, &p->d);
    view_copy(&pass.indices, &p->views[ROLE_INDICES]);
    if (!pass.heaps.in_workspace && view_columns(&p->d) > MOST_NEIGHBOURS_ON_CHIP)
        plan_reserve_heaps(plan, &pass.heaps, &p->d);

    describe_rows(plan, &pass, p);
    if (choice->kernel->gpu.launch[RAGGED_NONE][EPILOGUE_REDUCING] &&
        choice->partition.slices == 1 && choice->partition.cluster.k == 1) {
        reduce_to_bins(plan, &pass, p, reduction);
    } else {
        keep_sums(plan, &pass, p);
    }
    const Algorithm *algorithm = choice->kernel->algorithm;
    algorithm->prepare(plan, p, choice, ROLE_A);
    algorithm->prepare(plan, p, choice, ROLE_B);
    algorithm->emit(plan, p, choice);
    add_pass(plan, STEP_SELECT, &pass);
}

const Algorithm NEAREST = {.prepare = prepare, .emit = emit};
