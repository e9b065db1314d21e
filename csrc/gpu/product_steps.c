// Launches the steps that multiply and finish.
#include "base/integers.h"
#include "gpu/steps.h"

// The leading batch axes, which do not fit in a launch.
static int looped_axes(const View *view) {
    return (int)larger(row_axis(view) - KERNEL_BATCH_AXES, 0);
}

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
        .planes = plan->choice.division.planes,
        .plane_stride = (view_rows(sums) - 1) * sums->strides[row_axis(sums)] +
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
    if (step->kind == STEP_MULTIPLY_TERMS) return plan->terms.majors[operand];
    if (step->kind == STEP_ESTIMATE) return plan->estimate.majors[operand];
    return operand == ROLE_A ? plan->a_major : plan->b_major;
}

static const Kernel *kernel_of(const Plan *plan, const Step *step) {
    if (step->kind == STEP_ESTIMATE) return plan->estimate.kernel;
    return step->gate == GATE_UNLESS_SPLIT ? plan->kernel : plan->choice.kernel;
}

// What is the same in every launch of a step, but for the kernel's view of K.
static Launch begin_launch(const GpuScope *scope, const Plan *plan, const Step *step) {
    const bool is_fallback = kernel_of(plan, step) != plan->choice.kernel;
    return (Launch){
        .shape = result_shape(plan, &step->to),
        .k = problem_k(&plan->problem),
        .plane_depth = plan->choice.plane_depth,
        .a_major = major_of(plan, step, ROLE_A),
        .b_major = major_of(plan, step, ROLE_B),
        .cluster = is_fallback ? (Cluster){1, 1, 1} : plan->choice.division.cluster,
        .multiprocessors = gpu_description(scope->device)->traits.multiprocessors,
        .gate = gate_of(plan, step->gate),
        .is_transposed = plan->problem.transposed,
    };
}

static Status launch_each(const GpuScope *scope, const Plan *plan, const Step *step, Launch *launch,
                          const View operands[2], const View *to) {
    const GateKind gate = launch->gate.kind;
    const Kernel *kernel = kernel_of(plan, step);
    for (int64_t index = 0; index < view_count(to, looped_axes(to)); index++) {
        launch->a = matrices(&operands[ROLE_A], index);
        launch->b = matrices(&operands[ROLE_B], index);
        launch->epilogue =
            plan->fused ? whole_epilogue(&plan->problem, index) : plain_store(to, index);
        for (int i = 0; i < 2 && gate == GATE_IF_SPLIT && plan_scales_terms(plan); i++)
            launch->largest[i] = matrices(&plan->terms.largest[i], index);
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

// The blocks of K are a batch axis here, so that a gate's slices are the same range in each.
static Status multiply_diagonal(const GpuScope *scope, const Plan *plan, const Step *step,
                                int diagonal) {
    const Terms *terms = &plan->terms;
    const int first = (int)larger(diagonal + 1 - terms->counts[ROLE_B], 0);
    const int count = (int)smaller(diagonal + 1, terms->counts[ROLE_A]) - first;
    const int starts[] = {first, terms->counts[ROLE_B] - 1 - (diagonal - first)};
    Launch launch = begin_launch(scope, plan, step);
    const int64_t blocks = launch.shape.planes, plane_stride = launch.shape.plane_stride;
    View operands[2], sums = step->to;
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        view_copy(&operands[operand], &terms->views[operand]);
        operands[operand].data += starts[operand] * terms->block;
        add_batch_axis(&operands[operand], blocks, terms->counts[operand] * terms->block);
    }
    sums.data += diagonal * blocks * plane_stride;
    add_batch_axis(&sums, blocks, plane_stride);
    launch.shape = result_shape(plan, &sums);
    launch.shape.planes = 1;
    launch.k = launch.plane_depth = count * terms->block;
    launch.gate.diagonal = diagonal;
    launch.gate.first_slice = first;
    launch.gate.slice_depth = (int)terms->block;
    return launch_each(scope, plan, step, &launch, operands, &sums);
}

Status multiply_on_gpu(const GpuScope *scope, const Plan *plan, const Step *step) {
    if (step->gate == GATE_DIAGONAL) {
        for (int diagonal = 0; diagonal < plan->terms.diagonals; diagonal++)
            TRY(multiply_diagonal(scope, plan, step, diagonal));
        return STATUS_OK;
    }
    Launch launch = begin_launch(scope, plan, step);
    const View *operands = step->kind == STEP_MULTIPLY   ? plan->problem.views
                           : step->kind == STEP_ESTIMATE ? plan->estimate.operands
                                                         : plan->terms.views;
    return launch_each(scope, plan, step, &launch, operands, &step->to);
}

// As the CPU's driver does, where the bits must be the emulator's or there is no end to the planes.
static bool adds_in_float64(const Plan *plan) {
    return plan->problem.is_reproducible || plan->choice.division.planes > MAX_VOLUNTARY_PLANES;
}

Status finish_on_gpu(const GpuScope *scope, const Plan *plan, const Step *step) {
    const View *sums = &step->from;
    Gate gate = {0};
    if (plan->has_terms && plan->choice.kernel->scheme == SCHEME_SLICES) {
        gate = gate_of(plan, GATE_DIAGONAL);
        gate.diagonal = plan->terms.diagonals - 1;
    }
    for (int64_t index = 0; index < view_count(sums, looped_axes(sums)); index++) {
        Finish finish = {
            .shape = result_shape(plan, sums),
            .sums = matrices(sums, index),
            .epilogue = whole_epilogue(&plan->problem, index),
            .is_unsigned = plan->problem.arithmetic.sum == TYPE_U64,
            .adds_in_float64 = adds_in_float64(plan),
            .gate = gate,
        };
        const Estimate *estimate = &plan->estimate;
        if (estimate->kernel) {
            finish.estimates = matrices(&estimate->sums, index);
            finish.estimate_plane_stride = result_shape(plan, &estimate->sums).plane_stride;
            finish.estimate_gate = gate_of(plan, estimate->gate);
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
