// Launches the steps that multiply and finish.
#include "base/integers.h"
#include "gpu/steps.h"

// The leading batch axes, which do not fit in a launch.
static int looped_axes(const View *view) { return (int)max(row_axis(view) - KERNEL_BATCH_AXES, 0); }

static Matrices matrices(const View *view, int64_t loop_index) {
    Matrices result = {
        .data = view->data ? view_address(view, looped_axes(view), loop_index) : 0,
        .row_stride = view->strides[row_axis(view)],
        .column_stride = view->strides[column_axis(view)],
        .type = view->type,
    };
    for (int axis = looped_axes(view); axis < row_axis(view); axis++) {
        result.batch_strides[axis - row_axis(view) + KERNEL_BATCH_AXES] = view->strides[axis];
    }
    return result;
}

static ResultShape result_shape(const Plan *plan, const View *sums) {
    ResultShape shape = {
        .m = view_rows(sums),
        .n = view_columns(sums),
        .slices = plan->choice.partition.slices,
        .slice_stride = (view_rows(sums) - 1) * sums->strides[row_axis(sums)] +
                        (view_columns(sums) - 1) * sums->strides[column_axis(sums)] +
                        type_size(sums->type),
    };
    for (int at = 0; at < KERNEL_BATCH_AXES; at++) {
        const int axis = row_axis(sums) - KERNEL_BATCH_AXES + at;
        shape.batch[at] = axis < 0 ? 1 : sums->shape[axis];
    }
    return shape;
}

static Epilogue whole_epilogue(const Problem *p, int64_t loop_index) {
    Epilogue epilogue = {matrices(&p->c, loop_index),
                         matrices(&p->d, loop_index),
                         p->alpha,
                         p->beta,
                         p->arithmetic.epilogue,
                         .layer.exists = problem_has_layer_terms(p)};
    if (!epilogue.layer.exists) return epilogue;
    epilogue.layer.activation = p->activation;
    epilogue.layer.bias = matrices(&p->views[ROLE_BIAS], loop_index);
    epilogue.layer.column_scale = matrices(&p->views[ROLE_COLUMN_SCALE], loop_index);
    epilogue.layer.row_scale = matrices(&p->views[ROLE_ROW_SCALE], loop_index);
    epilogue.layer.is_scaled = epilogue.layer.column_scale.data || epilogue.layer.row_scale.data;
    return epilogue;
}

static Epilogue plain_store(const View *sums, int64_t loop_index) {
    return (Epilogue){.d = matrices(sums, loop_index), .alpha = SCALAR_ONE, .type = sums->type};
}

static Major major_of(const Plan *plan, const Step *step, Role operand) {
    if (step->kind == STEP_MULTIPLY_COMPONENTS) return plan->components.majors[operand];
    if (step->kind == STEP_ESTIMATE) return plan->estimate.majors[operand];
    return operand == ROLE_A ? plan->a_major : plan->b_major;
}

static const Kernel *kernel_of(const Plan *plan, const Step *step) {
    if (step->kind == STEP_ESTIMATE) return plan->estimate.kernel;
    return step->predicate == PREDICATE_UNLESS_SPLIT ? plan->kernel : plan->choice.kernel;
}

// What is the same in every launch of a step, but for the kernel's view of K.
static Launch begin_launch(const GpuScope *scope, const Plan *plan, const Step *step) {
    const bool is_fallback = kernel_of(plan, step) != plan->choice.kernel;
    return (Launch){
        .shape = result_shape(plan, &step->to),
        .k = problem_k(&plan->problem),
        .slice_depth = plan->choice.slice_depth,
        .a_major = major_of(plan, step, ROLE_A),
        .b_major = major_of(plan, step, ROLE_B),
        .cluster = is_fallback ? (Cluster){1, 1, 1} : plan->choice.partition.cluster,
        .multiprocessors = gpu_description(scope->device)->traits.multiprocessors,
        .predicate = predicate_of(plan, step->predicate),
        .is_transposed = plan->problem.transposed,
    };
}

static Status launch_each(const GpuScope *scope, const Plan *plan, const Step *step, Launch *launch,
                          const View operands[2], const View *to) {
    const PredicateKind predicate = launch->predicate.kind;
    const Kernel *kernel = kernel_of(plan, step);
    for (int64_t index = 0; index < view_count(to, looped_axes(to)); index++) {
        launch->a = matrices(&operands[ROLE_A], index);
        launch->b = matrices(&operands[ROLE_B], index);
        launch->epilogue =
            plan->fused ? whole_epilogue(&plan->problem, index) : plain_store(to, index);
        for (int i = 0; i < 2 && predicate == PREDICATE_IF_SPLIT && plan_scales_components(plan);
             i++)
            launch->largest[i] = matrices(&plan->components.largest[i], index);
        TRY((launch->epilogue.layer.exists ? kernel->gpu.launch_layer
                                           : kernel->gpu.launch)(launch, scope->stream.handle));
    }
    return STATUS_OK;
}

static void add_batch_axis(View *view, int64_t length, int64_t stride) {
    const int axis = row_axis(view);
    view_insert_axis(view, axis);
    view->shape[axis] = length;
    view->strides[axis] = stride;
}

// The blocks of K are a batch axis here, so that a predicate's digits are the same range in each.
static Status multiply_diagonal(const GpuScope *scope, const Plan *plan, const Step *step,
                                int diagonal) {
    const Components *components = &plan->components;
    const int first = (int)max(diagonal + 1 - components->counts[ROLE_B], 0);
    const int count = (int)min(diagonal + 1, components->counts[ROLE_A]) - first;
    const int starts[] = {first, components->counts[ROLE_B] - 1 - (diagonal - first)};
    Launch launch = begin_launch(scope, plan, step);
    const int64_t blocks = launch.shape.slices, slice_stride = launch.shape.slice_stride;
    View operands[2], sums = step->to;
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        view_copy(&operands[operand], &components->views[operand]);
        operands[operand].data += starts[operand] * components->block;
        add_batch_axis(&operands[operand], blocks, components->counts[operand] * components->block);
    }
    sums.data += diagonal * blocks * slice_stride;
    add_batch_axis(&sums, blocks, slice_stride);
    launch.shape = result_shape(plan, &sums);
    launch.shape.slices = 1;
    launch.k = launch.slice_depth = count * components->block;
    launch.predicate.diagonal = diagonal;
    launch.predicate.first_digit = first;
    launch.predicate.digit_depth = (int)components->block;
    return launch_each(scope, plan, step, &launch, operands, &sums);
}

Status multiply_on_gpu(const GpuScope *scope, const Plan *plan, const Step *step) {
    if (step->predicate == PREDICATE_DIAGONAL) {
        for (int diagonal = 0; diagonal < plan->components.diagonals; diagonal++)
            TRY(multiply_diagonal(scope, plan, step, diagonal));
        return STATUS_OK;
    }
    Launch launch = begin_launch(scope, plan, step);
    const View *operands = step->kind == STEP_MULTIPLY   ? plan->problem.views
                           : step->kind == STEP_ESTIMATE ? plan->estimate.operands
                                                         : plan->components.views;
    return launch_each(scope, plan, step, &launch, operands, &step->to);
}

// As the CPU's driver does, where the bits must be the emulator's or there is no end to the slices.
static bool adds_in_float64(const Plan *plan) {
    return plan->problem.is_reproducible || plan->choice.partition.slices > MAX_VOLUNTARY_SLICES;
}

Status finish_on_gpu(const GpuScope *scope, const Plan *plan, const Step *step) {
    const View *sums = &step->from;
    Predicate predicate = {0};
    if (plan->has_components && plan->choice.kernel->scheme == SCHEME_DIGITS) {
        predicate = predicate_of(plan, PREDICATE_DIAGONAL);
        predicate.diagonal = plan->components.diagonals - 1;
    }
    for (int64_t index = 0; index < view_count(sums, looped_axes(sums)); index++) {
        Finish finish = {
            .shape = result_shape(plan, sums),
            .sums = matrices(sums, index),
            .epilogue = whole_epilogue(&plan->problem, index),
            .is_unsigned = plan->problem.arithmetic.sum == TYPE_U64,
            .adds_in_float64 = adds_in_float64(plan),
            .predicate = predicate,
        };
        const Estimate *estimate = &plan->estimate;
        if (estimate->kernel) {
            finish.estimates = matrices(&estimate->sums, index);
            finish.estimate_slice_stride = result_shape(plan, &estimate->sums).slice_stride;
            finish.estimate_predicate = predicate_of(plan, estimate->predicate);
        }
        TRY(runtime.launch_finish(&finish, scope->stream.handle));
    }
    return STATUS_OK;
}

Status combine_on_gpu(const GpuScope *scope, const Plan *plan, const Step *step) {
    const Combination *how = &plan->combination;
    for (int64_t index = 0; index < view_count(&step->to, looped_axes(&step->to)); index++) {
        const Combine job = {result_shape(plan, &step->to),
                             matrices(&step->from, index),
                             matrices(&how->c, index),
                             matrices(&step->to, index),
                             how->alpha,
                             how->beta,
                             {how->to_imaginary[ROLE_A], how->to_imaginary[ROLE_B]}};
        TRY(runtime.launch_combine(&job, scope->stream.handle));
    }
    return STATUS_OK;
}
