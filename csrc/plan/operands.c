#include "plan/operands.h"

#include "base/integers.h"
#include "problem/nearest.h"
#include "select/architecture.h"

bool is_fusable(Type type, Type epilogue) {
    if (epilogue == TYPE_F32) return type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16;
    return type_size(type) == type_size(epilogue) && type_is_float(type) == type_is_float(epilogue);
}

Type value_type_of(const Problem *p, Role input) {
    const Arithmetic *types = &p->arithmetic;
    const Type own = p->views[input].type;
    if ((p->groups && (B_ROLES & ROLE_BIT(input))) || input == ROLE_GATE_SCALE) return own;
    if (input == ROLE_OFFSETS) return own == TYPE_I32 ? own : TYPE_I64;
    if (problem_is_nearest(p)) return nearest_row_type(own);
    if (problem_is_complex(p) && input == ROLE_C) return type_complex(types->epilogue);
    if (type_is_complex(own)) return type_complex(arithmetic_operand(types, input));
    if (problem_scales(p, input)) return own == TYPE_F64 ? problem_x_scale_type(p) : own;
    if (role_is_operand(input)) return arithmetic_operand(types, input);
    for (int i = 0; i < EPILOGUE_VECTOR_COUNT; i++) {
        const EpilogueVector *vector = &EPILOGUE_VECTORS[i];
        if (vector->role == input && vector->type != TYPE_NONE) return vector->type;
    }
    return is_fusable(own, types->epilogue) ? own : types->epilogue;
}

// Rounding happens before an upload and widening after it, so that it has the fewest bytes.
bool must_round_first(const View *view, Type value_type, Type input_type) {
    const bool rounds_twice = view->type != value_type && input_type != value_type;
    return view->device == HOST || (rounds_twice && !view->is_staged);
}

// Kernels read lines that start on cache lines much faster. Padding is transferred with the rest,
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

// Replaces an input with a copy on the GPU whose lines along `inner` are aligned. Broadcast axes
// stay broadcast, but for `inner` if it must be contiguous.
static Step *restage(Plan *plan, StepKind kind, Problem *p, Role input, Type type, int inner,
                     bool is_contiguous) {
    View *view = &p->views[input];
    View from = *view;
    view_collapse(&from);
    if (is_contiguous) from.shape[inner] = view->shape[inner];
    View to = from;
    to.type = type;
    plan_reserve_aligned(plan, &to, plan->device, inner, from.device == HOST);
    Step *step = plan_add_move(plan, kind, role_name(p, input), &to, &from);
    step->move.is_padded = true;
    view_broadcast(&to, view);
    *view = to;
    return step;
}

static void convert_on_gpu(Plan *plan, Problem *p, Role input, Type type) {
    restage(plan, STEP_COPY, p, input, type, view_fastest_matrix_axis(&p->views[input]), false);
}

static bool reads_in_place(const Kernel *kernel, const View *view, Type input_type, int inner) {
    const Architecture *architecture = kernel->gpu.architecture;
    const bool rounds =
        architecture->rounds_to_tf32 && view->type == TYPE_F32 && input_type == TYPE_TF32;
    if (view->type != input_type && !rounds) return false;
    if (architecture->reads_any_strides) return true;
    int64_t offsets = (intptr_t)view->data;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 1) continue;
        const int64_t stride = view->strides[axis];
        if (axis == inner && stride != type_size(view->type)) return false;
        if (stride < 0 && !architecture->reads_backwards) return false;
        if (axis != inner) offsets |= stride;
    }
    return (offsets & (architecture->alignment - 1)) == 0;
}

void plan_bring_input(Plan *plan, Problem *p, Role input) {
    if (!problem_reads(p, input)) return;
    const Type type = value_type_of(p, input);
    if (p->views[input].device == HOST || p->views[input].type != type)
        convert_on_gpu(plan, p, input, type);
}

bool must_repeat_lines(const Problem *p, Role operand) {
    const View *view = &p->views[operand];
    const int axis = mn_axis_of(view, operand);
    return view->strides[axis] == 0 && view->shape[axis] > 1 &&
           (p->ragged.axis == RAGGED_ROWS || problem_has_gate(p));
}

static void settle_repeats(Plan *plan, Problem *p, Role operand) {
    View *view = &p->views[operand];
    const int axis = mn_axis_of(view, operand);
    if (must_repeat_lines(p, operand)) {
        plan_bring_input(plan, p, operand);
        restage(plan, STEP_COPY, p, operand, view->type, axis, true);
    } else if (view->strides[axis] == 0) {
        view->shape[axis] = min(view->shape[axis], 1);
    }
}

void plan_bring_operand(Plan *plan, Problem *p, Role operand, Type type) {
    if (!problem_reads(p, operand)) return;
    settle_repeats(plan, p, operand);
    if (p->views[operand].type != type || !p->views[operand].is_staged)
        plan_bring_input(plan, p, operand);
    if (p->views[operand].type != type) convert_on_gpu(plan, p, operand, type);
}

void plan_scale_x(Plan *plan, Problem *p) {
    const bool was_transposed = p->transposed;
    if (was_transposed) problem_transpose(p);
    settle_repeats(plan, p, ROLE_A);
    plan_bring_input(plan, p, ROLE_A);
    View *scales = &p->views[ROLE_X_SCALE];
    const Type scale_type = problem_x_scale_type(p);
    Step *step =
        restage(plan, STEP_SCALE_ROWS, p, ROLE_A, p->arithmetic.a, column_axis(&p->a), true);
    view_copy(scales, &step->move.to);
    scales->type = scale_type;
    scales->shape[column_axis(scales)] = 1;
    plan_reserve(plan, scales, plan->device, view_lay_out(scales));
    step_set_view(step, &step->move.scales, scales);
    scales->strides[column_axis(scales)] = 0;
    view_broadcast(scales, &p->d);
    p->epilogue.vectors |= ROLE_BIT(ROLE_X_SCALE);
    if (was_transposed) problem_transpose(p);
}

static Major best_major(const Kernel *kernel, const View *view, Role operand) {
    const Major own =
        view_fastest_matrix_axis(view) == k_axis_of(view, operand) ? K_MAJOR : MN_MAJOR;
    return kernel->gpu.majors & own ? own : (Major)kernel->gpu.majors;
}

// An expert's range starts anywhere, so it cannot lie along aligned lines.
Major operand_major(const Problem *p, const Kernel *kernel, Role operand) {
    if (problem_is_grouped(p) && !kernel_is_on_host(kernel) &&
        !kernel->gpu.architecture->reads_any_strides) {
        if (p->ragged.axis == RAGGED_K) return MN_MAJOR;
        if (operand == ROLE_A) return K_MAJOR;
    }
    return best_major(kernel, &p->views[operand == ROLE_A ? ROLE_A : ROLE_B], operand);
}

static int contiguous_axis(const View *view, Role operand, Major major) {
    return major == K_MAJOR ? k_axis_of(view, operand) : mn_axis_of(view, operand);
}

Step *plan_repack_operand(Plan *plan, Problem *p, Role operand, Type type, Major major) {
    return restage(plan, STEP_COPY, p, operand, type,
                   contiguous_axis(&p->views[operand], operand, major), true);
}

void plan_align_operand(Plan *plan, Problem *p, const Kernel *kernel, Role operand, Type type) {
    const View *view = &p->views[operand];
    if (view->device == HOST) plan_bring_input(plan, p, operand);
    if (!reads_in_place(kernel, view, type, k_axis_of(view, operand)))
        plan_repack_operand(plan, p, operand, type, K_MAJOR);
}

void plan_pack_operand(Plan *plan, Problem *p, const Kernel *kernel, Role operand) {
    if (!problem_reads(p, operand)) return;
    settle_repeats(plan, p, operand);
    const View *view = &p->views[operand];
    const Major major = operand_major(p, kernel, operand);
    const Type real = arithmetic_operand(&p->arithmetic, operand);
    const Type real_input =
        kernel->gpu.architecture->widens ? real : kernel_input_type(kernel, real);
    const bool is_complex = type_is_complex(view->type);
    const Type value_type = is_complex ? type_complex(real) : real,
               input_type = is_complex ? type_complex(real_input) : real_input;
    if (must_round_first(view, value_type, input_type))
        convert_on_gpu(plan, p, operand, value_type);
    if (!reads_in_place(kernel, view, input_type, contiguous_axis(view, operand, major)))
        plan_repack_operand(plan, p, operand, input_type, major);
}
