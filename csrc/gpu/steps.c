#include "gpu/steps.h"

#include "core/integers.h"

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
    return epilogue;
}

static Epilogue plain_store(const View *sums, int64_t loop_index) {
    return (Epilogue){.d = matrices(sums, loop_index), .alpha = {1, 1}, .type = sums->type};
}

static Status multiply(const GpuScope *scope, const Plan *plan, const View *to) {
    const Problem *p = &plan->problem;
    for (int64_t index = 0; index < view_count(to, looped_axes(to)); index++) {
        const Launch launch = {
            .shape = result_shape(plan, to),
            .k = problem_k(p),
            .plane_depth = plan->choice.plane_depth,
            .a = matrices(&p->a, index),
            .b = matrices(&p->b, index),
            .a_major = plan->a_major,
            .b_major = plan->b_major,
            .cluster = plan->choice.division.cluster,
            .multiprocessors = gpu_description(scope->device)->traits.multiprocessors,
            .epilogue = plan->fused ? whole_epilogue(p, index) : plain_store(to, index),
        };
        const Kernel *kernel = plan->choice.kernel;
        TRY((launch.epilogue.layer.exists ? kernel->gpu.launch_layer
                                          : kernel->gpu.launch)(&launch, scope->stream.handle));
    }
    return STATUS_OK;
}

static Status finish_sums(const GpuScope *scope, const Plan *plan, const View *sums) {
    for (int64_t index = 0; index < view_count(sums, looped_axes(sums)); index++) {
        const Finish finish = {result_shape(plan, sums), matrices(sums, index),
                               whole_epilogue(&plan->problem, index)};
        TRY(runtime.launch_finish(&finish, scope->stream.handle));
    }
    return STATUS_OK;
}

// Tiles only pay where both of their axes can fill a good part of one.
static bool arrange_for_transposing(View *to, View *from) {
    enum { SHORTEST_TILED_AXIS = 8 };
    const int last = to->rank - 1;
    int fastest = last;
    for (int axis = 0; axis < last; axis++) {
        const int64_t stride = magnitude(from->strides[axis]);
        if (stride != 0 && stride < magnitude(from->strides[fastest])) fastest = axis;
    }
    if (fastest == last || smaller(to->shape[fastest], to->shape[last]) < SHORTEST_TILED_AXIS) {
        return false;
    }
    view_swap_axes(to, fastest, last - 1);
    view_swap_axes(from, fastest, last - 1);
    return true;
}

// Pads the views to a launch's axes, and returns how many launches their other axes take.
static int64_t describe_copy(DeviceCopy *copy, View *to, View *from) {
    while (to->rank < COPY_AXES) {
        view_insert_axis(to, 0);
        view_insert_axis(from, 0);
    }
    copy->to.type = to->type;
    copy->from.type = from->type;
    const int looped = to->rank - COPY_AXES;
    for (int at = 0; at < COPY_AXES; at++) {
        const int axis = looped + at;
        copy->shape[at] = to->shape[axis];
        copy->to.strides[at] = to->strides[axis];
        copy->from.strides[at] = from->strides[axis];
    }
    return view_count(to, looped);
}

static void aim_copy(DeviceCopy *copy, const View *to, const View *from, int64_t index) {
    copy->to.data = view_address(to, to->rank - COPY_AXES, index);
    copy->from.data = view_address(from, to->rank - COPY_AXES, index);
}

static Status copy_on_gpu(const GpuScope *scope, View to, View from, bool is_padded) {
    views_simplify(&to, &from);
    DeviceCopy copy = {.transposes = arrange_for_transposing(&to, &from), .is_padded = is_padded};
    for (int64_t index = 0, count = describe_copy(&copy, &to, &from); index < count; index++) {
        aim_copy(&copy, &to, &from, index);
        TRY(runtime.launch_copy(&copy, scope->stream.handle));
    }
    return STATUS_OK;
}

static Status quantize_on_gpu(const GpuScope *scope, View to, View from, const View *scales) {
    Quantization job = {.scales = (float *)scales->data};
    const int64_t count = describe_copy(&job.copy, &to, &from);
    for (int64_t index = 0; index < count; index++) {
        aim_copy(&job.copy, &to, &from, index);
        TRY(runtime.launch_quantize(&job, scope->stream.handle));
        job.scales += view_count(&to, column_axis(&to)) / count;
    }
    return STATUS_OK;
}

Status gpu_launch_step(const GpuScope *scope, const Plan *plan, const Step *step) {
    if (step->kind == STEP_MULTIPLY) return multiply(scope, plan, &step->to);
    if (step->kind == STEP_FINISH) return finish_sums(scope, plan, &step->from);
    if (step->kind == STEP_COPY) return copy_on_gpu(scope, step->to, step->from, step->is_padded);
    return quantize_on_gpu(scope, step->to, step->from, &plan->problem.views[ROLE_ROW_SCALE]);
}
