// On a GPU, a complex product is the real products of its operands' parts, which are only views of
// them. One real product with two more batch axes makes all four, and a last step combines them.
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

static Workload real_workload(const Workload *work) {
    Workload real = *work;
    real.arithmetic.result = type_part(real.arithmetic.result);
    return real;
}

static int64_t supports(const Kernel *kernel, const Workload *work) {
    if (!type_is_complex(work->arithmetic.result) || kernel_is_on_host(kernel)) return 0;
    const Workload real = real_workload(work);
    return kernel->algorithm->supports(kernel, &real);
}

static double cost(const Choice *choice, const Workload *work) {
    const double LAUNCH = 3500, BYTES_PER_CYCLE = 1400; // of the last step
    const Workload real = real_workload(work);
    const double bytes = workload_results(work) * type_size(real.arithmetic.result);
    return choice->kernel->algorithm->cost(choice, &real) + LAUNCH + bytes / BYTES_PER_CYCLE;
}

static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    (void)choice;
    plan_bring_input(plan, p, operand);
}

// Where parts and lines alternate evenly, they are simply twice as many lines. Thin operands stay
// as they are, or their layout would decide the CPU's order of summation.
static bool folds_parts_into_lines(const View *view, Role operand) {
    const int axis = mn_axis_of(view, operand);
    return type_is_complex(view->type) && view->strides[axis] == type_size(view->type) &&
           view->shape[axis] > MOST_THIN_ROWS;
}

// Turns the problem into the real one. `products` gets the shape of the result, and points to the
// products of both real parts.
static void take_parts(Plan *plan, Problem *p, View *products, int64_t to_imaginary[2]) {
    // a's parts, and then b's, become the last two batch axes.
    const int first_axis = row_axis(&p->d);
    int axes[2];
    for (Role role = ROLE_A; role <= ROLE_D; role++) {
        view_insert_axis(&p->views[role], first_axis);
        view_insert_axis(&p->views[role], first_axis);
    }
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        View *view = &p->views[operand];
        const bool folds = folds_parts_into_lines(view, operand);
        const int axis = axes[operand] =
            folds ? mn_axis_of(view, operand) : first_axis + (int)operand;
        if (!type_is_complex(view->type)) continue;
        view->type = type_part(view->type);
        view->strides[axis] = problem_reads(p, operand) ? type_size(view->type) : 0;
        view->shape[axis] *= 2;
        p->d.shape[axis] *= 2;
        if (!folds) p->views[ROLE_B - operand].shape[axis] = 2;
    }

    p->d.type = p->arithmetic.result = p->arithmetic.epilogue;
    plan_reserve(plan, &p->d, p->d.device, view_lay_out(&p->d));
    view_copy(products, &p->d);
    problem_redirect_sums(p, products);
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        const int axis = axes[operand];
        to_imaginary[operand] = products->shape[axis] > 1 ? products->strides[axis] : 0;
        products->shape[axis] = (products->shape[axis] + 1) / 2;
        products->strides[axis] *= 2;
    }
    view_remove_axis(products, first_axis);
    view_remove_axis(products, first_axis);
    problem_merge_batch_axes(p);
}

static void emit(Plan *plan, Problem *p, const Choice *choice) {
    Problem real;
    View products;
    int64_t to_imaginary[2];
    problem_copy(&real, p);
    take_parts(plan, &real, &products, to_imaginary);

    const Algorithm *inner = choice->kernel->algorithm;
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++)
        inner->prepare(plan, &real, choice, operand);
    inner->emit(plan, &real, choice);

    Step *step = plan_add(plan, STEP_COMBINE, p->d.device);
    step_set_problem(step, &step->combine.problem, p);
    step_set_view(step, &step->combine.products, &products);
    memcpy(step->combine.to_imaginary, to_imaginary, sizeof to_imaginary);
}

const Algorithm COMPLEX_PARTS = {supports, cost, prepare, .emit = emit};
