// Launches the steps that multiply, mirror and finish.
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
                             .beta = epilogue->beta,
                             .to_preactivation = epilogue->to_preactivation};
    result.has_alpha =
        type_is_float(result.type) ? epilogue->alpha.real != 1 : epilogue->alpha.integer != 1;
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

static StreamK stream_k_of(const Multiplication *multiply) {
    const int blocks = multiply->choice.stream_k_blocks;
    if (blocks == 0) return (StreamK){0};
    char *start = multiply->handoffs.data;
    return (StreamK){blocks, (uint64_t *)start, start + stream_k_flag_bytes(blocks)};
}

static Groups groups_of(const Problem *p, int64_t loop_index) {
    Groups groups = {.format = p->format};
    Matrices *const arrays[] = {&groups.scales, &groups.zeros, &groups.x_scales};
    FOR_EACH_ROLE (role, p->groups)
        *arrays[role - ROLE_GROUP_SCALE] = matrices(&p->views[role], loop_index);
    return groups;
}

Status multiply_on_gpu(const GpuScope *scope, const Step *step) {
    const Multiplication *multiply = &step->multiply;
    const Problem *p = &multiply->problem;
    const Choice *choice = &multiply->choice;
    const GpuTraits *gpu = &gpu_description(scope->device)->traits;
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
            .multiprocessors = gpu->multiprocessors,
            .most_shared_bytes = gpu->shared_bytes,
            .epilogue = device_epilogue(p, index),
            .predicate = bound_predicate(step, step->predicate),
            .stream_k = stream_k_of(multiply),
            .groups = groups_of(p, index),
            .is_triangular = choice->is_triangular,
            .is_transposed = p->transposed && !p->is_of_symmetric,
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
            .to_imaginary = {sums->to_imaginary[ROLE_A], sums->to_imaginary[ROLE_B]},
            .epilogue = device_epilogue(&finishing->problem, index),
            .is_unsigned = finishing->problem.arithmetic.sum == TYPE_U64,
            .adds_in_float64 = finishing->adds_in_float64,
            .predicate = bound_predicate(step, sums->predicate),
        };
        if (type_is_complex(finish.sums.type)) {
            finish.sums.type = type_part(finish.sums.type);
            finish.to_imaginary[ROLE_B] = type_size(finish.sums.type);
        }
        if (estimates->slices > 0) {
            finish.estimates = matrices(&estimates->view, index);
            finish.estimate_slice_stride = result_shape(&estimates->view, 1).slice_stride;
            finish.estimate_predicate = bound_predicate(step, estimates->predicate);
        }
        TRY(runtime.launch_finish(&finish, scope->stream.handle));
    }
    return STATUS_OK;
}

Status mirror_on_gpu(const GpuScope *scope, const Step *step) {
    const View *view = &step->mirror.view;
    for (int64_t index = 0; index < count_launches(view); index++) {
        const Mirror job = {result_shape(view, step->mirror.slices), matrices(view, index)};
        TRY(runtime.launch_mirror(&job, scope->stream.handle));
    }
    return STATUS_OK;
}
