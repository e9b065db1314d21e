#include "plan/sums.h"

#include "base/integers.h"
#include "plan/operands.h"
#include "select/algorithm.h"
#include "select/architecture.h"

static bool writes_type(const Problem *p) {
    const Arithmetic *types = &p->arithmetic;
    if (!problem_is_complex(p)) return is_fusable(types->result, types->epilogue);
    return problem_has_complex_operand(p) && type_part(types->result) == types->epilogue;
}

// Whether the sums above the diagonal are to be copied from those below it.
static bool must_mirror(const Problem *p, const Choice *choice) {
    return p->is_symmetric && problem_m(p) > 1 &&
           (choice->is_triangular || choice->kernel->algorithm->rounds_asymmetrically);
}

bool can_fuse(const Problem *p, const Choice *choice) {
    const Arithmetic *arithmetic = &p->arithmetic;
    const Kernel *kernel = choice->kernel;
    const Type sum = kernel->sum_type;
    const bool has_type =
        sum == arithmetic->epilogue || (arithmetic->epilogue == TYPE_F32 && type_size(sum) <= 4);
    const bool has_every_sum =
        view_rows(&p->a) == problem_m(p) && view_columns(&p->b) == problem_n(p);
    const bool breaks_symmetry = problem_reads_c(p) || p->epilogue.vectors;
    const bool can_mirror = !breaks_symmetry && !p->epilogue.to_preactivation[OF_WEIGHT];
    return choice->partition.slices == 1 && has_every_sum && has_type && writes_type(p) &&
           (can_mirror || !must_mirror(p, choice)) &&
           kernel->gpu.launch[p->ragged.axis][epilogue_class(&p->epilogue)];
}

Type type_of_sums(const Problem *p, const Kernel *kernel) {
    return problem_has_complex_operand(p) ? type_complex(kernel->sum_type) : kernel->sum_type;
}

// A matrix's slices are dense, and follow each other.
void plan_reserve_sums(Plan *plan, const Problem *p, const Choice *choice, Type type, int copies,
                       PartialSums *sums) {
    const int64_t count = choice->partition.slices * copies;
    View *view = &sums->view;
    view_copy(view, &p->d);
    view->shape[row_axis(view)] = view_rows(&p->a);
    view->shape[column_axis(view)] = view_columns(&p->b);
    view->type = type;
    plan_reserve(plan, view, plan->device, saturating_product(view_lay_out(view), count));
    for (int axis = 0; axis < row_axis(view); axis++)
        view->strides[axis] = saturating_product(view->strides[axis], count);
    sums->slices = choice->partition.slices;
    sums->slice_depth = choice->slice_depth;
    sums->to_imaginary[ROLE_A] = sums->to_imaginary[ROLE_B] = 0;
    sums->predicate = (Predicate){.kind = PREDICATE_NONE};
}

static void reserve_handoffs(Plan *plan, Step *step) {
    const Choice *choice = &step->multiply.choice;
    const int blocks = choice->stream_k_blocks;
    View bytes = {.type = TYPE_U8};
    plan_reserve(plan, &bytes, plan->device,
                 stream_k_flag_bytes(blocks) + (int64_t)blocks * choice->kernel->gpu.handoff_bytes);
    step_set_view(step, &step->multiply.handoffs, &bytes);
}

// A count, and a word for each tile at most.
static void reserve_unit_list(Plan *plan, Step *step) {
    const Problem *p = &step->multiply.problem;
    const Choice *choice = &step->multiply.choice;
    const int64_t tiles = ceil_div(problem_m(p), choice->kernel->tile_m) *
                          ceil_div(problem_n(p), choice->kernel->tile_n) * problem_batch(p);
    View words = {.type = TYPE_U32};
    plan_reserve(plan, &words, plan->device,
                 saturating_product(tiles + 1, choice->partition.slices * type_size(words.type)));
    step_set_view(step, &step->multiply.unit_list, &words);
}

Step *plan_add_multiply(Plan *plan, const Problem *p, const Choice *choice, const View *sums) {
    Problem plain;
    if (sums) {
        problem_copy(&plain, p);
        problem_redirect_sums(&plain, sums);
        plain.arithmetic.result = sums->type;
        plain.arithmetic.epilogue = type_size(sums->type) == 2 ? TYPE_F32 : type_part(sums->type);
    }
    const Kernel *kernel = choice->kernel;
    Step *step = plan_add(plan, STEP_MULTIPLY, kernel_is_on_host(kernel) ? HOST : plan->device);
    Multiplication *multiply = &step->multiply;
    step_set_problem(step, &multiply->problem, sums ? &plain : p);
    multiply->choice = *choice;
    multiply->undoes_scales = false;
    if (choice->stream_k_blocks > 0) reserve_handoffs(plan, step);
    multiply->unit_list.data = NULL;
    if (plan->guard && kernel->gpu.architecture->is_persistent) reserve_unit_list(plan, step);
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++)
        multiply->majors[operand] = operand_major(p, kernel, operand);
    return step;
}

void plan_add_mirror(Plan *plan, const Problem *p, const Choice *choice, const View *view,
                     int64_t slices) {
    if (!must_mirror(p, choice)) return;
    Step *step = plan_add(plan, STEP_MIRROR, plan->device);
    step_set_view(step, &step->mirror.view, view);
    step->mirror.slices = slices;
}

// Where an operand's repeats were dropped, their sums are spread over the result.
static void set_sums(Step *step, PartialSums *member, const PartialSums *sums) {
    step_set_view(step, &member->view, &sums->view);
    view_broadcast(&member->view, &step->finish.problem.d);
    member->slices = sums->slices;
    member->slice_depth = sums->slice_depth;
    memcpy(member->to_imaginary, sums->to_imaginary, sizeof sums->to_imaginary);
    member->predicate = sums->predicate;
}

Step *plan_add_finish(Plan *plan, const Problem *p, const PartialSums *sums,
                      const PartialSums *estimates) {
    Step *step = plan_add(plan, STEP_FINISH, plan->device);
    Finishing *finish = &step->finish;
    step_set_problem(step, &finish->problem, p);
    set_sums(step, &finish->sums, sums);
    finish->estimates.slices = 0;
    if (estimates) set_sums(step, &finish->estimates, estimates);
    // As the CPU's driver does, where the bits must be the emulator's or there is no end to the
    // slices.
    finish->adds_in_float64 = p->is_reproducible || sums->slices > MAX_VOLUNTARY_SLICES;
    return step;
}
