#include "gpu/matrices.h"

#include "base/integers.h"

static int looped_axes(const View *view) { return (int)max(row_axis(view) - KERNEL_BATCH_AXES, 0); }

Matrices matrices(const View *view, int64_t loop_index) {
    Matrices result = {
        .data = view->data ? view_address(view, looped_axes(view), loop_index) : 0,
        .row_stride = view->strides[row_axis(view)],
        .column_stride = view->strides[column_axis(view)],
        .type = view->type,
    };
    for (int axis = looped_axes(view); axis < row_axis(view); axis++) {
        result.batch_strides[axis - row_axis(view) + KERNEL_BATCH_AXES] =
            view->shape[axis] > 1 ? view->strides[axis] : 0;
    }
    return result;
}

ResultShape result_shape(const View *sums, int64_t slices) {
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

int64_t count_launches(const View *result) { return view_count(result, looped_axes(result)); }

static Extent extent_of(const Matrices *input) {
    return input->row_stride == 0      ? EXTENT_ROW
           : input->column_stride == 0 ? EXTENT_COLUMN
                                       : EXTENT_FULL;
}

DeviceEpilogue device_epilogue(const Problem *p, int64_t loop_index) {
    const Epilogue *epilogue = &p->epilogue;
    DeviceEpilogue result = {.d = matrices(&p->d, loop_index),
                             .type = p->arithmetic.epilogue,
                             .activation = epilogue->activation,
                             .c = matrices(&p->c, loop_index),
                             .vectors = epilogue->vectors,
                             .alpha = epilogue->alpha,
                             .beta = epilogue->beta,
                             .to_preactivation = {epilogue->to_preactivation[OF_WEIGHT],
                                                  epilogue->to_preactivation[OF_GATE]},
                             .bin_size = epilogue->reduction.bin_size};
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
