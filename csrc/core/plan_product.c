// Plans a product: brings each operand to where, and into the form, that the chosen kernel needs.
#include "core/integers.h"
#include "core/plan.h"

// The types of c and d that a kernel's own epilogue reads and writes.
static bool is_fusable(Type type, Type epilogue) {
    if (epilogue == TYPE_F32) return type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16;
    return type_size(type) == type_size(epilogue) && type_is_float(type) == type_is_float(epilogue);
}

// What an input's values are rounded to on their way to the GPU.
static Type value_type_of(const Problem *p, Role input) {
    const Arithmetic *types = &p->arithmetic;
    const Type own = p->views[input].type;
    if (input == ROLE_A)
        return !problem_quantizes_a(p) ? types->a : own == TYPE_F64 ? TYPE_F32 : own;
    if (input == ROLE_B) return types->b;
    if (input == ROLE_COLUMN_SCALE) return TYPE_F32;
    return is_fusable(own, types->epilogue) ? own : types->epilogue;
}

// Rounding happens before the link and widening after it, so the fewest bytes cross.
static bool must_round_first(const View *view, Type value_type, Type input_type) {
    const bool rounds_twice = view->type != value_type && input_type != value_type;
    return view->device == HOST || (rounds_twice && !view->is_staged);
}

// Kernels read lines that start on cache lines much faster. Padding crosses the link with the rest,
// so an upload gets it only where it adds an eighth at most.
static int64_t padded_length(int64_t length, Type type, bool is_uploaded) {
    const int64_t cache_line = GPU_CACHE_LINE / type_size(type);
    const bool pays = length > (is_uploaded ? 8 : 1) * cache_line;
    return round_up(length, pays ? cache_line : GPU_ALIGNMENT / type_size(type));
}

// Replaces `view` with a copy on `device` whose lines along `inner` are aligned. Broadcast axes
// stay broadcast, but for `inner` if it must be contiguous.
static Step *restage(Plan *plan, View *view, const char *name, Type type, int device, int inner,
                     bool is_contiguous) {
    View from = *view;
    view_collapse(&from);
    if (is_contiguous) from.shape[inner] = view->shape[inner];
    View to = from;
    to.type = type;
    to.shape[inner] = padded_length(from.shape[inner], type, from.device != device);
    view_swap_axes(&to, inner, column_axis(&to));
    plan_reserve(plan, &to, device, view_lay_out(&to));
    view_swap_axes(&to, inner, column_axis(&to));
    to.shape[inner] = from.shape[inner];
    plan_add(plan, STEP_COPY, name, &to, &from);
    view_broadcast(&to, view);
    *view = to;
    Step *step = &plan->steps[plan->step_count - 1];
    step->is_padded = true;
    return step;
}

// Where a is, by now.
static void quantize_a(Plan *plan) {
    Problem *p = &plan->problem;
    Step *step = restage(plan, &p->a, "x", p->arithmetic.a, p->a.device, column_axis(&p->a), true);
    step->kind = STEP_QUANTIZE;
    View *scales = &p->views[ROLE_ROW_SCALE];
    view_copy(scales, &step->to);
    scales->type = TYPE_F32;
    scales->shape[column_axis(scales)] = 1;
    plan_reserve(plan, scales, p->a.device, view_lay_out(scales));
    scales->strides[column_axis(scales)] = 0;
    view_broadcast(scales, &p->d);
}

static void convert_on_gpu(Plan *plan, View *view, const char *name, Type type) {
    restage(plan, view, name, type, plan->device, view_fastest_matrix_axis(view), false);
}

static bool reads_in_place(const Kernel *kernel, const View *view, Type input_type, int inner) {
    // Hopper's copy engine rounds float32 to tf32 as it reads, but cannot step backwards.
    const bool uses_copy_engine = kernel->backend == BACKEND_WGMMA;
    const bool rounds = uses_copy_engine && view->type == TYPE_F32 && input_type == TYPE_TF32;
    if (view->type != input_type && !rounds) return false;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 1) continue;
        const int64_t stride = view->strides[axis];
        if (axis == inner ? stride != type_size(view->type) : stride % GPU_ALIGNMENT != 0) {
            return false;
        }
        if (stride < 0 && uses_copy_engine) return false;
    }
    return (uintptr_t)view->data % GPU_ALIGNMENT == 0;
}

// Where all of a's rows, or all of b's columns, are the same memory, one is enough: the finish step
// spreads its sums over the result.
static void drop_repeats(Plan *plan, View *operand, int axis) {
    if (operand->strides[axis] != 0 || operand->shape[axis] == 1) return;
    operand->shape[axis] = 1;
    plan->fused = false;
}

// For what may have any strides.
static void bring_to_gpu(Plan *plan, Role input) {
    Problem *p = &plan->problem;
    if (!problem_reads(p, input)) return;
    View *view = &p->views[input];
    const Type type = value_type_of(p, input);
    if (view->device == HOST || view->type != type)
        convert_on_gpu(plan, view, role_name(p, input), type);
}

static void bring_epilogues_inputs(Plan *plan) {
    for (Role role = ROLE_C; role < problem_roles(&plan->problem); role++) bring_to_gpu(plan, role);
}

static Major stage_operand_for_gpu(Plan *plan, Role operand) {
    Problem *p = &plan->problem;
    const Kernel *kernel = plan->choice.kernel;
    View *view = &p->views[operand];
    const int k_axis = operand == ROLE_A ? column_axis(view) : row_axis(view);
    const int mn_axis = operand == ROLE_A ? row_axis(view) : column_axis(view);
    const bool is_read = problem_reads(p, operand);
    if (is_read) drop_repeats(plan, view, mn_axis);
    if (is_read && operand == ROLE_A && problem_quantizes_a(p)) {
        bring_to_gpu(plan, ROLE_A);
        quantize_a(plan);
    }
    Major major = view_fastest_matrix_axis(view) == k_axis ? K_MAJOR : MN_MAJOR;
    if (!(kernel->gpu.majors & major)) major = (Major)kernel->gpu.majors;
    if (!is_read) return major;

    const Type value_type = operand == ROLE_A ? p->arithmetic.a : p->arithmetic.b;
    const Type input_type = kernel_input_type(kernel, value_type);
    if (must_round_first(view, value_type, input_type)) {
        convert_on_gpu(plan, view, role_name(p, operand), value_type);
    }
    const int inner = major == K_MAJOR ? k_axis : mn_axis;
    if (!reads_in_place(kernel, view, input_type, inner)) {
        restage(plan, view, role_name(p, operand), input_type, plan->device, inner, true);
    }
    return major;
}

static bool can_fuse(const Choice *choice, const Problem *p) {
    const Arithmetic *arithmetic = &p->arithmetic;
    const Type sum = choice->kernel->sum_type;
    const bool has_epilogue =
        sum == arithmetic->epilogue || (arithmetic->epilogue == TYPE_F32 && type_size(sum) <= 4);
    return choice->division.planes == 1 && has_epilogue &&
           is_fusable(arithmetic->result, arithmetic->epilogue) &&
           (!problem_has_layer_terms(p) || choice->kernel->gpu.launch_layer);
}

// The CPU's driver packs as it goes, so it needs only host memory.
static void stage_input_for_cpu(Plan *plan, Role input) {
    View *view = &plan->problem.views[input];
    if (!problem_reads(&plan->problem, input) || view->device == HOST) return;
    View from = *view;
    view_collapse(&from);
    View to = from;
    plan_reserve(plan, &to, HOST, view_lay_out_like(&to, &from));
    plan_add_transfer(plan, role_name(&plan->problem, input), &to, &from);
    view_broadcast(&to, view);
    *view = to;
}

static void add_multiply(Plan *plan) {
    const Problem *p = &plan->problem;
    if (plan->fused) {
        plan_add(plan, STEP_MULTIPLY, "out", &p->d, &p->d);
        return;
    }
    // Each matrix has a dense plane of sums for each piece of K, one right after the other.
    View sums = p->d;
    sums.shape[row_axis(&sums)] = view_rows(&p->a);
    sums.shape[column_axis(&sums)] = view_columns(&p->b);
    sums.type = plan->choice.kernel->sum_type;
    if (sums.type == TYPE_I64) sums.type = p->arithmetic.sum; // keeps uint64 unsigned
    plan_reserve(plan, &sums, plan->device,
                 saturating_product(view_lay_out(&sums), plan->choice.division.planes));
    for (int axis = 0; axis < row_axis(&sums); axis++) {
        sums.strides[axis] = saturating_product(sums.strides[axis], plan->choice.division.planes);
    }
    if (plan->choice.division.planes > 0) plan_add(plan, STEP_MULTIPLY, "out", &sums, &sums);
    view_broadcast(&sums, &p->d);
    plan_add(plan, STEP_FINISH, "out", &p->d, &sums);
}

// Points the plan's d at the workspace unless the result can be written in place, and says which.
static bool stage_result(Plan *plan, const View *result, int place) {
    Problem *p = &plan->problem;
    if (result->device == place && !problem_overwrites_input(p) &&
        (place == HOST || result->type == p->arithmetic.result)) {
        return false;
    }
    p->d.type = p->arithmetic.result;
    plan_reserve(plan, &p->d, place, view_lay_out_like(&p->d, result));
    return true;
}

void plan_product(Plan *plan, const Problem *problem, const Choice *choice) {
    plan->choice = *choice;
    Problem *p = &plan->problem;
    problem_copy(p, problem);
    const bool on_gpu = !kernel_is_on_host(choice->kernel);
    plan->fused = !on_gpu || can_fuse(choice, p);
    if (view_size(&p->d) == 0) return;

    if (on_gpu) {
        plan->a_major = stage_operand_for_gpu(plan, ROLE_A);
        plan->b_major = stage_operand_for_gpu(plan, ROLE_B);
        bring_epilogues_inputs(plan);
    } else {
        for (Role input = 0; input < problem_roles(p); input++) stage_input_for_cpu(plan, input);
        if (problem_quantizes_a(p) && problem_reads(p, ROLE_A)) quantize_a(plan);
    }
    const bool is_staged = stage_result(plan, &problem->d, on_gpu ? plan->device : HOST);
    add_multiply(plan);
    if (!is_staged) return;
    plan_add_transfer(plan, "out", &problem->d, &p->d);
    plan->overwrites_input = problem_overwrites_input(problem);
}

void plan_finish(Plan *plan, const Problem *problem, const Choice *choice, const View *sums) {
    plan->choice = *choice;
    plan->choice.division.planes = 1;
    plan->fused = false;
    Problem *p = &plan->problem;
    problem_copy(p, problem);
    bring_epilogues_inputs(plan);
    const bool is_staged = stage_result(plan, &problem->d, plan->device);
    plan_add(plan, STEP_FINISH, "out", &p->d, sums);
    if (is_staged) plan_add_transfer(plan, "out", &problem->d, &p->d);
}

// Even what needs no packing stops over. So only kernels write what is kept, in the same stream as
// those that still read what was there before.
void plan_load(Plan *plan, const Problem *problem, Role input, const View *to, const View *from) {
    const char *name = role_name(problem, input);
    const Type value_type = value_type_of(problem, input);
    const View source = must_round_first(from, value_type, to->type)
                            ? plan_add_stopover(plan, name, from, plan->device, value_type)
                            : *from;
    plan_add(plan, STEP_COPY, name, to, &source);
}

bool plan_reserve_staged(Plan *plan, const Problem *problem, const Choice *choice, Role input,
                         View *staged) {
    Plan trial;
    plan_begin(&trial, plan->device);
    trial.choice = *choice;
    problem_copy(&trial.problem, problem);
    // Each tile quantizes its own rows.
    if (input > ROLE_B || (input == ROLE_A && problem_quantizes_a(problem))) {
        bring_to_gpu(&trial, input);
    } else {
        stage_operand_for_gpu(&trial, input);
    }
    if (trial.step_count == 0) return false;
    view_copy(staged, &trial.problem.views[input]);
    plan_reserve(plan, staged, plan->device, smaller(view_span(staged), IMPOSSIBLE_SIZE));
    view_broadcast(staged, &problem->views[input]);
    return true;
}
