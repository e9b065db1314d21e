// x is scaled and rounded into a copy.
#include "base/integers.h"
#include "cpu/layers/layers.h"
#include "cpu/layers/parts.h"
#include "cpu/row_scale.h"
#include "host/tasks.h"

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
static Status scale_and_drive(Drive *drive, const Kernel *kernel, Problem *part, char *memory,
                              Run *run) {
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
    return drive(kernel, part, run);
}

Status drive_with_scaled_rows(Drive *drive, const Kernel *kernel, const Problem *given, Run *run) {
    // The driver can take the product either way round.
    Problem problem;
    problem_copy(&problem, given);
    if (problem.transposed) problem_transpose(&problem);
    const int64_t row_bytes =
        problem_k(&problem) * type_size(problem.arithmetic.a) + (int64_t)sizeof(double);
    return drive_in_parts(drive, kernel, &problem, run,
                          (PartTask){scale_and_drive, row_bytes, "a copy of x"});
}
