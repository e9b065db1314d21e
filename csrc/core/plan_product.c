// Plans a product: brings each operand to where, and into the form, that the chosen kernel needs.
#include "core/integers.h"
#include "core/plan.h"

typedef struct {
    View *view;
    const char *name;
    Type value_type; // what its values are rounded to
    int k_axis, mn_axis;
} Operand;

static int contiguous_axis(const Operand *operand, Major major) {
    return major == K_MAJOR ? operand->k_axis : operand->mn_axis;
}

// Kernels read lines that start on cache lines much faster. Padding crosses the link with the rest,
// so an upload gets it only where it adds an eighth at most.
static int64_t padded_length(int64_t length, Type type, bool is_uploaded) {
    const int64_t cache_line = GPU_CACHE_LINE / type_size(type);
    const bool pays = length > (is_uploaded ? 8 : 1) * cache_line;
    return round_up(length, pays ? cache_line : GPU_ALIGNMENT / type_size(type));
}

// Replaces `view` with a copy on the plan's GPU whose lines along `inner` are aligned. Broadcast
// axes stay broadcast, but for `inner` if it must be contiguous.
static void restage(Plan *plan, View *view, const char *name, Type type, int inner,
                    bool is_contiguous) {
    View from = *view;
    view_collapse(&from);
    if (is_contiguous) from.shape[inner] = view->shape[inner];
    View to = from;
    to.type = type;
    to.shape[inner] = padded_length(from.shape[inner], type, from.device == HOST);
    view_swap_axes(&to, inner, column_axis(&to));
    plan_reserve(plan, &to, plan->device, view_lay_out(&to));
    view_swap_axes(&to, inner, column_axis(&to));
    to.shape[inner] = from.shape[inner];
    plan_add(plan, STEP_COPY, name, &to, &from);
    view_broadcast(&to, view);
    *view = to;
}

static void convert_on_gpu(Plan *plan, View *view, const char *name, Type type) {
    restage(plan, view, name, type, view_fastest_matrix_axis(view), false);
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

static Major stage_operand_for_gpu(Plan *plan, const Operand *operand) {
    const Kernel *kernel = plan->choice.kernel;
    const Type input_type = kernel_input_type(kernel, operand->value_type);
    View *view = operand->view;
    Major major = view_fastest_matrix_axis(view) == operand->k_axis ? K_MAJOR : MN_MAJOR;
    if (!(kernel->gpu.majors & major)) major = (Major)kernel->gpu.majors;
    if (view->shape[operand->k_axis] == 0) return major;

    // Rounding happens before the link and widening after it, so the fewest bytes cross.
    const bool rounds_twice =
        view->type != operand->value_type && input_type != operand->value_type;
    if (view->device == HOST || rounds_twice) {
        convert_on_gpu(plan, view, operand->name, operand->value_type);
    }
    const int inner = contiguous_axis(operand, major);
    if (!reads_in_place(kernel, view, input_type, inner)) {
        restage(plan, view, operand->name, input_type, inner, true);
    }
    return major;
}

// The types of c and d that a kernel's own epilogue reads and writes.
static bool is_fusable(Type type, Type epilogue) {
    if (epilogue == TYPE_F32) return type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16;
    return type_size(type) == type_size(epilogue) && type_is_float(type) == type_is_float(epilogue);
}

static bool can_fuse(const Choice *choice, const Arithmetic *arithmetic) {
    const Type sum = choice->kernel->sum_type;
    const bool has_epilogue =
        sum == arithmetic->epilogue || (arithmetic->epilogue == TYPE_F32 && type_size(sum) <= 4);
    return choice->division.planes == 1 && has_epilogue &&
           is_fusable(arithmetic->result, arithmetic->epilogue);
}

// Where all of a's rows, or all of b's columns, are the same memory, one is enough: the finish step
// spreads its sums over the result.
static bool drop_repeats(View *operand, int axis) {
    if (!operand->data || operand->strides[axis] != 0 || operand->shape[axis] == 1) return false;
    operand->shape[axis] = 1;
    return true;
}

static const char *name_of_a(const Problem *p) { return p->transposed ? "b" : "a"; }
static const char *name_of_b(const Problem *p) { return p->transposed ? "a" : "b"; }

static void stage_inputs_for_gpu(Plan *plan) {
    Problem *p = &plan->problem;
    const int rows = row_axis(&p->d);
    const int columns = column_axis(&p->d);
    plan->a_major = stage_operand_for_gpu(
        plan, &(Operand){&p->a, name_of_a(p), p->arithmetic.a, columns, rows});
    plan->b_major = stage_operand_for_gpu(
        plan, &(Operand){&p->b, name_of_b(p), p->arithmetic.b, rows, columns});
    if (!problem_reads_c(p)) return;
    const bool keeps_type = is_fusable(p->c.type, p->arithmetic.epilogue);
    if (p->c.device == HOST || !keeps_type) {
        convert_on_gpu(plan, &p->c, "c", keeps_type ? p->c.type : p->arithmetic.epilogue);
    }
}

// The CPU's driver packs as it goes, so it needs only host memory.
static void stage_input_for_cpu(Plan *plan, View *view, const char *name) {
    if (view->device == HOST || !view->data) return;
    View from = *view;
    view_collapse(&from);
    View to = from;
    plan_reserve(plan, &to, HOST, view_lay_out_like(&to, &from));
    plan_add_transfer(plan, name, &to, &from);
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

void plan_product(Plan *plan, const Problem *problem, const Choice *choice, int device) {
    plan_begin(plan, device);
    plan->choice = *choice;
    Problem *p = &plan->problem;
    problem_copy(p, problem);
    const bool on_gpu = choice->kernel->backend != BACKEND_CPU;
    plan->fused = !on_gpu || can_fuse(choice, &p->arithmetic);
    if (view_size(&p->d) == 0) return;

    if (on_gpu) {
        if (drop_repeats(&p->a, row_axis(&p->a))) plan->fused = false;
        if (drop_repeats(&p->b, column_axis(&p->b))) plan->fused = false;
        stage_inputs_for_gpu(plan);
    } else {
        stage_input_for_cpu(plan, &p->a, name_of_a(p));
        stage_input_for_cpu(plan, &p->b, name_of_b(p));
        stage_input_for_cpu(plan, &p->c, "c");
    }

    const int place = on_gpu ? device : HOST;
    const bool writes_in_place = p->d.device == place && !problem_overwrites_input(p) &&
                                 (!on_gpu || p->d.type == p->arithmetic.result);
    if (!writes_in_place) {
        p->d.type = p->arithmetic.result;
        plan_reserve(plan, &p->d, place, view_lay_out_like(&p->d, &problem->d));
    }
    add_multiply(plan);
    if (!writes_in_place) plan_add_transfer(plan, "out", &problem->d, &p->d);
}
