// Wide floats from int8 residues (Ozaki scheme II), for the tiles of the result whose error is
// proven small. The choice's fallback makes the others. See docs/internals/residues.md.
//   measure a and b -> multiply their magnitudes -> prove
//     -> the fallback's steps                       for the other tiles
//     -> reduce a and b -> multiply planes -> join  for the proven ones
#include "plan/algorithms/residues.h"

#include "base/integers.h"
#include "plan/algorithms/algorithms.h"
#include "plan/algorithms/companions.h"
#include "plan/derived.h"
#include "plan/operands.h"
#include "plan/sums.h"
#include "problem/formulas/proof.h"

// What a product's three stages share. In all that they derive, b is transposed, so that its lines
// are rows too.
typedef struct {
    Plan *plan;
    const Problem *p;
    const Choice *choice;
    int64_t slices, slice_depth;
    View scales[2];
    StepGuard guard;
} Residues;

// An element's bits depend on the other elements of its tile, which is not reproducible.
static int64_t supports(const Kernel *kernel, const Workload *work) {
    const Arithmetic *types = &work->arithmetic;
    const bool is_wide = (types->a == types->sum || types->b == types->sum) &&
                         types->a != TYPE_TF32 && types->b != TYPE_TF32;
    const bool is_mixed = __builtin_parityll(work->traits & COMPLEX_TRAITS);
    if (!is_wide || is_mixed || (work->traits & (IS_REPRODUCIBLE | STORED_TRAITS | HAS_GROUPS)))
        return 0;
    const int64_t exact_in_int32 = INT32_MAX / (INT8_MIN * INT8_MIN);
    return min(kernel_deepest_slice(kernel, types), exact_in_int32 / RESIDUE_STEP * RESIDUE_STEP);
}

// Measuring and reducing read any strides, so the fallback may have its way.
static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    const Choice fallback = choice_fallback(choice);
    fallback.kernel->algorithm->prepare(plan, p, &fallback, operand);
    plan_bring_operand(plan, p, operand, type_of_sums(p, choice->kernel));
}

static void lines_as_rows(View *lines, const Problem *p, Role operand) {
    (operand == ROLE_A ? view_copy : view_copy_transposed)(lines, &p->views[operand]);
    const int64_t k = view_columns(lines);
    view_collapse(lines);
    lines->shape[column_axis(lines)] = k;
}

// Dense matrices, for the batch of `model`.
static void reserve(Plan *plan, View *view, const View *model, Type type, int64_t rows,
                    int64_t columns) {
    view_copy(view, model);
    view->type = type;
    view->shape[row_axis(view)] = rows;
    view->shape[column_axis(view)] = columns;
    plan_reserve(plan, view, plan->device, view_lay_out(view));
}

// Cuts the rows, or the columns, of each matrix into `count` parts, along a new last batch axis.
static void cut_into_batch(View *view, int from_end, int64_t count) {
    const int axis = row_axis(view);
    view_insert_axis(view, axis);
    const int cut = view->rank - from_end;
    view->shape[cut] /= count;
    view->shape[axis] = count;
    view->strides[axis] = saturating_product(view->shape[cut], view->strides[cut]);
}

enum { ROWS = 2, COLUMNS = 1 };

// Each operand's rows are `planes` times its lines, and its columns the slices of K. The rows of
// `product` are as many times the result's, for each slice.
static Step *multiply_bytes(const Residues *r, Choice choice, const View bytes[2],
                            const View *product, int planes) {
    Problem part;
    problem_copy(&part, r->p);
    view_copy(&part.a, &bytes[ROLE_A]);
    view_copy(&part.b, &bytes[r->p->is_symmetric ? ROLE_A : ROLE_B]);
    View sums = *product;
    View *const views[] = {&part.a, &part.b, &sums};
    for (int i = 0; i < 3; i++) {
        spread_over_batch(views[i], product);
        if (r->slices > 1) cut_into_batch(views[i], i <= ROLE_B ? COLUMNS : ROWS, r->slices);
        if (planes > 1) cut_into_batch(views[i], ROWS, planes);
    }
    view_swap_axes(&part.b, row_axis(&part.b), column_axis(&part.b));
    choice.partition.slices = 1;
    choice.slice_depth = problem_k(&part);
    return plan_add_multiply(r->plan, &part, &choice, &sums);
}

// Its rows are padded to whole groups of columns.
static void reserve_product(const Residues *r, View *product, Type type, int planes) {
    const Problem *p = r->p;
    reserve(r->plan, product, &p->d, type, saturating_product(problem_m(p), r->slices * planes),
            round_up(problem_n(p), COLUMN_GROUP));
    product->shape[column_axis(product)] = problem_n(p);
}

// `kind` is STEP_PROVE or STEP_JOIN.
static void add_pass_over(const Residues *r, StepKind kind, const View *product) {
    Step *step = plan_add(r->plan, kind, r->plan->device);
    ResiduePass *pass = &step->residue_pass;
    step_set_problem(step, &pass->problem, r->p);
    step_set_view(step, &pass->product, product);
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        View scales = r->scales[r->p->is_symmetric ? ROLE_A : operand];
        spread_over_batch(&scales, product);
        step_set_view(step, &pass->scales[operand], &scales);
    }
    pass->slices = r->slices;
    pass->is_triangular = kind == STEP_PROVE ? r->p->is_symmetric : r->choice->is_triangular;
    if (kind == STEP_PROVE) step_set_guard(step, &r->guard);
}

static Role last_operand(const Problem *p) { return p->is_symmetric ? ROLE_A : ROLE_B; }

static void measure(Residues *r, Role operand, View *magnitudes) {
    Plan *plan = r->plan;
    View lines, *scales = &r->scales[operand];
    lines_as_rows(&lines, r->p, operand);
    const int stride = sample_stride(lines.type, view_columns(&lines));
    const int64_t start = plan->device_workspace_bytes;
    reserve(plan, scales, &lines, TYPE_U8, view_rows(&lines), sizeof(LineScale));
    reserve(plan, magnitudes, &lines, TYPE_I8, view_rows(&lines),
            r->slices * round_up(ceil_div(r->slice_depth, stride), RESIDUE_STEP));
    Step *step = plan_derive(plan, STEP_MEASURE, r->p, operand, &lines,
                             (View *[]){magnitudes, scales, NULL}, start);
    if (step) step_set_view(step, &step->move.scales, scales);
}

// Returns how much of the workspace must outlast it.
static int64_t prove(Residues *r) {
    Plan *plan = r->plan;
    const Problem *p = r->p;
    StepGuard *guard = &r->guard;
    guard->tiles = EVERY_TILE;
    guard->is_complex = type_is_complex(p->a.type);
    reserve(plan, &guard->verdicts, &p->d, TYPE_U8, ceil_div(problem_m(p), PROOF_TILE),
            ceil_div(problem_n(p), PROOF_TILE));
    guard->tile_count = view_size(&guard->verdicts);
    guard->least_proven = guard->tile_count -
                          (int64_t)(r->choice->prospects.most_failing * (double)guard->tile_count);
    guard->proven_count.type = TYPE_U64;
    guard->proven_count.rank = 0;
    plan_reserve(plan, &guard->proven_count, plan->device, sizeof(uint64_t));
    View magnitudes[2], bounds;
    for (Role operand = ROLE_A; operand <= last_operand(p); operand++)
        measure(r, operand, &magnitudes[operand]);

    const int64_t lasting = plan->device_workspace_bytes;
    reserve_product(r, &bounds, TYPE_BF16, 1);
    multiply_bytes(r, choose_bytes_beside(r->choice), magnitudes, &bounds, 1);
    add_pass_over(r, STEP_PROVE, &bounds);
    return lasting;
}

static void fall_back(Residues *r) {
    Choice fallback = choice_fallback(r->choice);
    fallback.partition.slices = ceil_div(problem_k(r->p), fallback.slice_depth);
    fallback.is_triangular &= r->p->is_symmetric;
    Problem own;
    problem_copy(&own, r->p);
    fallback.kernel->algorithm->emit(r->plan, &own, &fallback);
}

static void reduce(Residues *r, Role operand, View *residues) {
    Plan *plan = r->plan;
    View lines;
    lines_as_rows(&lines, r->p, operand);
    const int64_t start = plan->device_workspace_bytes;
    reserve(plan, residues, &lines, TYPE_I8,
            saturating_product(view_rows(&lines), RESIDUE_PLANES(lines.type)),
            r->slices * r->slice_depth);
    Step *step =
        plan_derive(plan, STEP_REDUCE, r->p, operand, &lines, (View *[]){residues, NULL}, start);
    if (step) step_set_view(step, &step->move.scales, &r->scales[operand]);
}

static void multiply_residues(Residues *r) {
    const int planes = RESIDUE_PLANES(r->p->a.type);
    View residues[2], product;
    for (Role operand = ROLE_A; operand <= last_operand(r->p); operand++)
        reduce(r, operand, &residues[operand]);
    reserve_product(r, &product, TYPE_I8, planes);
    // Every plane and slice has its matrix's verdicts.
    View *verdicts = &multiply_bytes(r, *r->choice, residues, &product, planes)->guard.verdicts;
    while (verdicts->rank < product.rank + 1 + (r->slices > 1)) {
        view_insert_axis(verdicts, row_axis(verdicts));
        verdicts->strides[row_axis(verdicts) - 1] = 0;
    }
    add_pass_over(r, STEP_JOIN, &product);
    plan_add_mirror(r->plan, r->p, r->choice, &r->p->d, 1);
}

// The stages run one after another, so each has the workspace from `start` on.
static void add_stage(Residues *r, TileSet tiles, void (*add_steps)(Residues *), int64_t start) {
    Plan *plan = r->plan;
    const int64_t end = plan->device_workspace_bytes;
    plan->device_workspace_bytes = start;
    r->guard.tiles = tiles;
    plan->guard = &r->guard;
    add_steps(r);
    plan->guard = NULL;
    plan->device_workspace_bytes = max(plan->device_workspace_bytes, end);
}

static void multiply(Plan *plan, const Problem *p, const Choice *choice) {
    const int64_t depth = round_up(min(choice->slice_depth, problem_k(p)), RESIDUE_STEP);
    Residues r = {plan, p, choice, ceil_div(problem_k(p), depth), .slice_depth = depth};
    const int64_t lasting = prove(&r);
    add_stage(&r, OTHER_TILES, fall_back, lasting);
    add_stage(&r, PROVEN_TILES, multiply_residues, lasting);
}

static void emit(Plan *plan, Problem *p, const Choice *choice) {
    if (problem_k(p) == 0) {
        DIRECT.emit(plan, p, choice);
        return;
    }
    Choice joined = *choice;
    joined.partition.slices = 1;
    // An element that both ways write would find its c gone the second time.
    const bool updates_c = problem_reads_c(p) && p->c.data == p->d.data;
    if (can_fuse(p, &joined) && !updates_c) {
        multiply(plan, p, choice);
        return;
    }
    PartialSums sums;
    plan_reserve_sums(plan, p, &joined, p->a.type, 1, &sums);
    Problem plain;
    problem_copy(&plain, p);
    problem_redirect_sums(&plain, &sums.view);
    plain.arithmetic = arithmetic_for_sums(p->arithmetic, sums.view.type);
    multiply(plan, &plain, choice);
    plan_add_finish(plan, p, &sums, NULL);
}

const Algorithm RESIDUES = {supports,
                            residues_cost,
                            prepare,
                            emit,
                            .proof_cost = proof_cost,
                            .keeps_k_in_one_block = true,
                            .k_stretch = 1};
