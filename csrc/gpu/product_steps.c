// Launches the steps that multiply, finish and combine.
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

static ResultShape result_shape(const View *sums, int64_t slices) {
    ResultShape shape = {
        .m = view_rows(sums),
        .n = view_columns(sums),
        .slices = slices,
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

static int64_t count_launches(const View *result) {
    return view_count(result, looped_axes(result));
}

static Extent extent_of(const Matrices *input) {
    return input->row_stride == 0      ? EXTENT_ROW
           : input->column_stride == 0 ? EXTENT_COLUMN
                                       : EXTENT_FULL;
}

static DeviceEpilogue device_epilogue(const Problem *p, int64_t loop_index) {
    const Epilogue *epilogue = &p->epilogue;
    DeviceEpilogue result = {.d = matrices(&p->d, loop_index),
                             .type = p->arithmetic.epilogue,
                             .activation = epilogue->activation,
                             .c = matrices(&p->c, loop_index),
                             .vectors = epilogue->vectors,
                             .alpha = epilogue->alpha,
                             .beta = epilogue->beta};
    result.c.extent = extent_of(&result.c);
    for (int i = 0; i < EPILOGUE_VECTOR_COUNT && epilogue->vectors; i++) {
        const EpilogueVector *vector = &EPILOGUE_VECTORS[i];
        Matrices *input = &VECTOR_INPUT(result, vector->role);
        if (problem_reads(p, vector->role)) *input = matrices(&p->views[vector->role], loop_index);
        input->extent =
            (vector->extent == EXTENT_ROW) != p->transposed ? EXTENT_ROW : EXTENT_COLUMN;
    }
    return result;
}

Status multiply_on_gpu(const GpuScope *scope, const Step *step) {
    const Multiplication *multiply = &step->multiply;
    const Problem *p = &multiply->problem;
    const Choice *choice = &multiply->choice;
    Launcher *launcher = choice->kernel->gpu.launch[epilogue_class(&p->epilogue)];
    for (int64_t index = 0; index < count_launches(&p->d); index++) {
        Launch launch = {
            .shape = result_shape(&p->d, choice->partition.slices),
            .k = problem_k(p),
            .slice_depth = choice->slice_depth,
            .a = matrices(&p->a, index),
            .b = matrices(&p->b, index),
            .a_major = multiply->majors[ROLE_A],
            .b_major = multiply->majors[ROLE_B],
            .cluster = choice->partition.cluster,
            .multiprocessors = gpu_description(scope->device)->traits.multiprocessors,
            .epilogue = device_epilogue(p, index),
            .predicate = bound_predicate(step, step->predicate),
            .is_transposed = p->transposed,
        };
        for (Role operand = ROLE_A; operand <= ROLE_B && multiply->undoes_scales; operand++)
            launch.largest[operand] = matrices(&multiply->largest[operand], index);
        TRY(launcher(&launch, scope->stream.handle));
    }
    return STATUS_OK;
}

Status finish_on_gpu(const GpuScope *scope, const Step *step) {
    const Finishing *finishing = &step->finish;
    const PartialSums *sums = &finishing->sums, *estimates = &finishing->estimates;
    for (int64_t index = 0; index < count_launches(&sums->view); index++) {
        Finish finish = {
            .shape = result_shape(&sums->view, sums->slices),
            .sums = matrices(&sums->view, index),
            .epilogue = device_epilogue(&finishing->problem, index),
            .is_unsigned = finishing->problem.arithmetic.sum == TYPE_U64,
            .adds_in_float64 = finishing->adds_in_float64,
            .predicate = bound_predicate(step, sums->predicate),
        };
        if (estimates->slices > 0) {
            finish.estimates = matrices(&estimates->view, index);
            finish.estimate_slice_stride = result_shape(&estimates->view, 1).slice_stride;
            finish.estimate_predicate = bound_predicate(step, estimates->predicate);
        }
        TRY(runtime.launch_finish(&finish, scope->stream.handle));
    }
    return STATUS_OK;
}

Status combine_on_gpu(const GpuScope *scope, const Step *step) {
    const Combination *how = &step->combine;
    const Problem *p = &how->problem;
    for (int64_t index = 0; index < count_launches(&p->d); index++) {
        const Combine job = {result_shape(&p->d, 1),
                             matrices(&how->products, index),
                             matrices(&p->c, index),
                             matrices(&p->d, index),
                             p->epilogue.alpha,
                             p->epilogue.beta,
                             {how->to_imaginary[ROLE_A], how->to_imaginary[ROLE_B]}};
        TRY(runtime.launch_combine(&job, scope->stream.handle));
    }
    return STATUS_OK;
}
