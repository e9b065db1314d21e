#include "plan/sums.h"

#include "base/integers.h"
#include "plan/operands.h"

bool can_fuse(const Problem *p, const Choice *choice) {
    const Arithmetic *arithmetic = &p->arithmetic;
    const Kernel *kernel = choice->kernel;
    const Type sum = kernel->sum_type;
    const bool has_type =
        sum == arithmetic->epilogue || (arithmetic->epilogue == TYPE_F32 && type_size(sum) <= 4);
    const bool has_every_sum =
        view_rows(&p->a) == problem_m(p) && view_columns(&p->b) == problem_n(p);
    return choice->partition.slices == 1 && has_every_sum && has_type &&
           is_fusable(arithmetic->result, arithmetic->epilogue) &&
           kernel->gpu.launch[epilogue_class(&p->epilogue)];
}

// Writing the sums, and the finish step's launch and pass over them.
double finish_cost(const Choice *choice, const Workload *work) {
    const double LAUNCH = 4700, BYTES_PER_CYCLE = 4.5; // on each multiprocessor
    const Kernel *kernel = choice->kernel;
    const int64_t slices = choice->partition.slices;
    if (slices == 1 && kernel->gpu.launch[workload_epilogue_class(work)]) return 0;
    const double bytes = workload_results(work) * (double)slices * type_size(kernel->sum_type);
    return LAUNCH + bytes / BYTES_PER_CYCLE / work->gpu.multiprocessors;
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
    sums->predicate = (Predicate){.kind = PREDICATE_NONE};
}

Step *plan_add_multiply(Plan *plan, const Problem *p, const Choice *choice, const View *sums) {
    Problem plain;
    if (sums) {
        problem_copy(&plain, p);
        problem_redirect_sums(&plain, sums);
        plain.arithmetic.result = sums->type;
        plain.arithmetic.epilogue = sums->type == TYPE_F16 ? TYPE_F32 : sums->type;
    }
    const Kernel *kernel = choice->kernel;
    Step *step = plan_add(plan, STEP_MULTIPLY, kernel_is_on_host(kernel) ? HOST : plan->device);
    Multiplication *multiply = &step->multiply;
    step_set_problem(step, &multiply->problem, sums ? &plain : p);
    multiply->choice = *choice;
    multiply->undoes_scales = false;
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++)
        multiply->majors[operand] = best_major(kernel, &p->views[operand], operand);
    return step;
}

// Where an operand's repeats were dropped, their sums are spread over the result.
static void set_sums(Step *step, PartialSums *member, const PartialSums *sums) {
    step_set_view(step, &member->view, &sums->view);
    view_broadcast(&member->view, &step->finish.problem.d);
    member->slices = sums->slices;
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
