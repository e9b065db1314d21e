// x is scaled and rounded a part at a time, so that the copy does not grow with it.
#include "cpu/scaled_rows.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/integers.h"
#include "cpu/row_scale.h"
#include "host/tasks.h"

enum { MOST_COPIED_BYTES = 64 << 20 };

typedef struct {
    const Problem *part;
    const View *to, *from, *scales;
    int64_t rows, rows_per_task;
    atomic_bool overflowed;
} Rows;

static Line row_of(const View *view, int64_t row) {
    const int last = column_axis(view);
    return view_line(view, view_address(view, last, row), last);
}

static void quantize_some(void *context, int64_t task, int seat) {
    (void)seat;
    Rows *job = context;
    const int64_t end = min((task + 1) * job->rows_per_task, job->rows);
    for (int64_t row = task * job->rows_per_task; row < end; row++) {
        const Line to = row_of(job->to, row), from = row_of(job->from, row);
        const int64_t count = view_columns(job->to);
        if (job->part->quantizes_x ? round_through_groups(to, from, count, job->part->format)
                                   : scale_row(to, from, count, row_of(job->scales, row)))
            job->overflowed = true;
    }
}

// Replaces the part's a with a copy in `memory`, which also gets the scales.
static Status scale_rows(Problem *part, char *memory, Run *run) {
    View from = part->a, *to = &part->a, *scales = &part->views[ROLE_X_SCALE];
    view_copy(scales, &from);
    scales->type = problem_x_scale_type(part);
    scales->shape[column_axis(scales)] = 1;
    to->type = part->arithmetic.a;
    to->swapped = scales->swapped = false;
    scales->data = memory;
    to->data = memory + view_lay_out(scales);
    view_lay_out(to);
    Rows job = {
        part, to, &from, scales, view_size(scales), ceil_div(TASK_ELEMENTS, problem_k(part)),
        false};
    TRY(run_tasks(run, ceil_div(job.rows, job.rows_per_task), quantize_some, &job));
    run->overflowed |= job.overflowed;
    scales->strides[column_axis(scales)] = 0;
    view_broadcast(scales, &part->d);
    if (!part->quantizes_x) part->epilogue.vectors |= ROLE_BIT(ROLE_X_SCALE);
    part->scales_x = false;
    return STATUS_OK;
}

// A part has one index of each axis before `axis`, and `length` of that.
static void take_part(Problem *part, const Problem *whole, int axis, int64_t index, int64_t start,
                      int64_t length) {
    problem_copy(part, whole);
    FOR_EACH_ROLE (role, problem_roles(part)) {
        View *view = &part->views[role];
        if (view->data) view->data = view_address(view, axis, index);
        for (int outer = 0; outer < axis; outer++) view->shape[outer] = 1;
        if ((B_ROLES & ROLE_BIT(role)) && axis == row_axis(view)) continue;
        view->shape[axis] = length;
        if (view->data) view->data += start * view->strides[axis];
    }
}

Status drive_with_scaled_rows(Drive *drive, const Kernel *kernel, const Problem *given, Run *run) {
    // The driver can take the product either way round.
    Problem whole, *problem = &whole;
    problem_copy(problem, given);
    if (problem->transposed) problem_transpose(problem);
    const View *d = &problem->d;
    int axis = row_axis(d);
    int64_t bytes_each =
        problem_k(problem) * type_size(problem->arithmetic.a) + (int64_t)sizeof(double);
    for (; axis > 0 && d->shape[axis] <= MOST_COPIED_BYTES / bytes_each; axis--)
        bytes_each *= d->shape[axis];
    const int64_t length = d->shape[axis];
    const int64_t parts = ceil_div(length, max(MOST_COPIED_BYTES / bytes_each, 1));
    const int64_t most = ceil_div(length, parts);
    char *memory = malloc(most * bytes_each);
    if (!memory) {
        return fail(STATUS_OUT_OF_MEMORY, "cannot allocate %" PRId64 " bytes for a copy of x",
                    most * bytes_each);
    }
    Status status = STATUS_OK;
    for (int64_t index = 0; index < view_count(d, axis) && status == STATUS_OK; index++) {
        for (int64_t start = 0; start < length && status == STATUS_OK; start += most) {
            Problem part;
            take_part(&part, problem, axis, index, start, min(most, length - start));
            status = scale_rows(&part, memory, run);
            if (status == STATUS_OK) status = drive(kernel, &part, run);
        }
    }
    free(memory);
    return status;
}
