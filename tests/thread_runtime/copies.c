#include "copies.h"

#include <string.h>

#include "algorithms.h"
#include "cpu/row_scale.h"
#include "host/convert.h"
#include "streams.h"

static Line line_of(const DeviceCopy *copy, const CopySide *side, int64_t line) {
    char *start = side->data;
    for (int axis = COPY_AXES - 2; axis >= 0; axis--) {
        start += line % copy->shape[axis] * side->strides[axis];
        line /= copy->shape[axis];
    }
    return (Line){start, side->strides[COPY_AXES - 1], side->type, false};
}

static int64_t count_lines(const DeviceCopy *copy) {
    return copy->shape[0] * copy->shape[1] * copy->shape[2] * copy->shape[3];
}

static void copy_all(const void *argument) {
    const DeviceCopy *copy = argument;
    const Line zeros = {&(char){0}, 0, TYPE_U8, false};
    for (int64_t line = 0; line < count_lines(copy) && predicate_holds(&copy->predicate); line++) {
        convert_line(line_of(copy, &copy->to, line),
                     copy->from.type == TYPE_NONE ? zeros : line_of(copy, &copy->from, line),
                     copy->to.type, copy->shape[COPY_AXES - 1]);
    }
}

DEFINE_JOB_LAUNCHER(launch_copy, DeviceCopy, copy_all)

static void permute_all(const void *argument) {
    const Permutation *job = argument;
    for (int64_t element = 0;; element++) {
        int64_t number = element, to = 0, from = 0;
        for (int axis = job->rank - 1; axis >= 0; axis--) {
            const int64_t index = number % job->axes[axis].length;
            number /= job->axes[axis].length;
            to += index * job->axes[axis].to_stride;
            from += index * job->axes[axis].from_stride;
        }
        if (number > 0) return;
        uint64_t bits = 0;
        memcpy(&bits, job->from + from, job->element_bytes);
        bits ^= job->flipped_bits;
        memcpy(job->to + to, &bits, job->element_bytes);
    }
}

DEFINE_JOB_LAUNCHER(launch_permute, Permutation, permute_all)

static void scale_all_rows(const void *argument) {
    const RowScaling *job = argument;
    const DeviceCopy *copy = &job->copy;
    for (int64_t line = 0; line < count_lines(copy); line++) {
        char *scale = job->scales + line * type_size(job->scale_type);
        scale_row(line_of(copy, &copy->to, line), line_of(copy, &copy->from, line),
                  copy->shape[COPY_AXES - 1], dense_line(scale, job->scale_type));
    }
}

DEFINE_JOB_LAUNCHER(launch_scale_rows, RowScaling, scale_all_rows)
