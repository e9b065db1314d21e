#include "plan/operands.h"

#include "base/integers.h"

bool is_fusable(Type type, Type epilogue) {
    if (epilogue == TYPE_F32) return type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16;
    return type_size(type) == type_size(epilogue) && type_is_float(type) == type_is_float(epilogue);
}

Type value_type_of(const Problem *p, Role input) {
    const Arithmetic *types = &p->arithmetic;
    const Type own = p->views[input].type;
    if (problem_is_complex(p) && input == ROLE_C) return type_complex(types->epilogue);
    if (type_is_complex(own)) return type_complex(input == ROLE_A ? types->a : types->b);
    if (input == ROLE_A && problem_scales_a(p))
        return own == TYPE_F64 ? problem_row_scale_type(p) : own;
    if (input == ROLE_A) return types->a;
    if (input == ROLE_B) return types->b;
    if (input == ROLE_COLUMN_SCALE) return TYPE_F32;
    return is_fusable(own, types->epilogue) ? own : types->epilogue;
}

// Rounding happens before the link and widening after it, so the fewest bytes cross.
bool must_round_first(const View *view, Type value_type, Type input_type) {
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

void plan_reserve_aligned(Plan *plan, View *view, int device, int inner, bool is_uploaded) {
    const int64_t length = view->shape[inner];
    view->shape[inner] = padded_length(length, view->type, is_uploaded);
    view_swap_axes(view, inner, column_axis(view));
    plan_reserve(plan, view, device, view_lay_out(view));
    view_swap_axes(view, inner, column_axis(view));
    view->shape[inner] = length;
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
    plan_reserve_aligned(plan, &to, device, inner, from.device != device);
    Step *step = plan_add(plan, STEP_COPY, name, &to, &from);
    step->is_padded = true;
    view_broadcast(&to, view);
    *view = to;
    return step;
}

static void plan_quantize_a(Plan *plan) {
    Problem *p = &plan->problem;
    const Type scale_type = problem_row_scale_type(p);
    Step *step = restage(plan, &p->a, "x", p->arithmetic.a, p->a.device, column_axis(&p->a), true);
    step->kind = STEP_QUANTIZE;
    View *scales = &p->views[ROLE_ROW_SCALE];
    view_copy(scales, &step->to);
    scales->type = scale_type;
    scales->shape[column_axis(scales)] = 1;
    plan_reserve(plan, scales, p->a.device, view_lay_out(scales));
    scales->strides[column_axis(scales)] = 0;
    view_broadcast(scales, &p->d);
}

static void convert_on_gpu(Plan *plan, View *view, const char *name, Type type) {
    restage(plan, view, name, type, plan->device, view_fastest_matrix_axis(view), false);
}

static bool reads_in_place(const Kernel *kernel, const View *view, Type input_type, int inner) {
    // TMA rounds float32 to tf32 as it reads, but cannot step backwards.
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

void plan_bring_input(Plan *plan, Role input) {
    Problem *p = &plan->problem;
    if (!problem_reads(p, input)) return;
    View *view = &p->views[input];
    const Type type = value_type_of(p, input);
    if (view->device == HOST || view->type != type)
        convert_on_gpu(plan, view, role_name(p, input), type);
}

void plan_bring_operand(Plan *plan, Role operand, Type type) {
    Problem *p = &plan->problem;
    View *view = &p->views[operand];
    drop_repeats(plan, view, mn_axis_of(view, operand));
    plan_bring_input(plan, operand);
    if (view->type != type) convert_on_gpu(plan, view, role_name(p, operand), type);
}

Major best_major(const Kernel *kernel, const View *view, Role operand) {
    const Major own =
        view_fastest_matrix_axis(view) == k_axis_of(view, operand) ? K_MAJOR : MN_MAJOR;
    return kernel->gpu.majors & own ? own : (Major)kernel->gpu.majors;
}

static int contiguous_axis(const View *view, Role operand, Major major) {
    return major == K_MAJOR ? k_axis_of(view, operand) : mn_axis_of(view, operand);
}

Step *plan_pack_view(Plan *plan, View *view, Role operand, Type type, Major major) {
    return restage(plan, view, role_name(&plan->problem, operand), type, plan->device,
                   contiguous_axis(view, operand, major), true);
}

Major plan_pack_operand(Plan *plan, Role operand) {
    Problem *p = &plan->problem;
    const Kernel *kernel = plan->kernel;
    View *view = &p->views[operand];
    if (!problem_reads(p, operand)) return best_major(kernel, view, operand);
    drop_repeats(plan, view, mn_axis_of(view, operand));
    if (operand == ROLE_A && problem_scales_a(p)) {
        plan_bring_input(plan, ROLE_A);
        plan_quantize_a(plan);
    }
    const Major major = best_major(kernel, view, operand);
    const Type value_type = operand == ROLE_A ? p->arithmetic.a : p->arithmetic.b;
    const Type input_type = kernel_input_type(kernel, value_type);
    if (must_round_first(view, value_type, input_type)) {
        convert_on_gpu(plan, view, role_name(p, operand), value_type);
    }
    if (!reads_in_place(kernel, view, input_type, contiguous_axis(view, operand, major)))
        plan_pack_view(plan, view, operand, input_type, major);
    return major;
}

void plan_pack_operands(Plan *plan) {
    plan->a_major = plan_pack_operand(plan, ROLE_A);
    plan->b_major = plan_pack_operand(plan, ROLE_B);
}

// A matrix's slices are dense, and follow each other.
void plan_reserve_sums(Plan *plan, View *sums, Type type, int64_t slices) {
    const Problem *p = &plan->problem;
    view_copy(sums, &p->d);
    if (plan->fused) return;
    sums->shape[row_axis(sums)] = view_rows(&p->a);
    sums->shape[column_axis(sums)] = view_columns(&p->b);
    sums->type = type;
    plan_reserve(plan, sums, plan->device, saturating_product(view_lay_out(sums), slices));
    for (int axis = 0; axis < row_axis(sums); axis++)
        sums->strides[axis] = saturating_product(sums->strides[axis], slices);
}

void plan_finish_sums(Plan *plan, View *sums) {
    if (plan->fused) return;
    view_broadcast(sums, &plan->problem.d);
    plan_add(plan, STEP_FINISH, "out", &plan->problem.d, sums);
}
