#include "core/quantize.h"

#include <stdatomic.h>

#include "core/integers.h"
#include "core/minifloat.h"
#include "core/row_scale.h"
#include "core/tasks.h"

enum { CHUNK = 1024 };

static int read_chunk(float *values, Line from, int64_t start, int64_t count, bool *overflowed) {
    const int length = (int)smaller(CHUNK, count - start);
    from.data += start * from.stride;
    *overflowed |= convert_line(dense_line(values, TYPE_F32), from, TYPE_F32, length);
    return length;
}

// As integers, magnitudes keep their order, and a NaN is the largest.
static float largest_magnitude(Line from, int64_t count, bool *overflowed) {
    float values[CHUNK];
    int32_t largest = 0;
    for (int64_t start = 0; start < count; start += CHUNK) {
        const int length = read_chunk(values, from, start, count, overflowed);
        for (int i = 0; i < length; i++) {
            const int32_t size = (int32_t)(float_bits(values[i]) & INT32_MAX);
            largest = size > largest ? size : largest;
        }
    }
    return float_from_bits(largest);
}

float quantize_row(Line to, Line from, int64_t count, bool *overflowed) {
    const float largest = largest_magnitude(from, count, overflowed);
    const float scale = ROW_SCALE(largest, to.type), inverse = 1 / scale;
    float values[CHUNK];
    for (int64_t start = 0; start < count; start += CHUNK) {
        const int length = read_chunk(values, from, start, count, overflowed);
        for (int i = 0; i < length; i++) values[i] *= inverse;
        if (to.type == TYPE_E4M3) {
            minifloat_encode_all(FLOAT8_E4M3, to.data + start, values, length);
            continue;
        }
        for (int i = 0; i < length; i++)
            to.data[start + i] = (char)float_bits(values[i] + INTEGER_ROUNDER);
    }
    return scale;
}

typedef struct {
    const View *to, *from;
    float *scales;
    int64_t rows, rows_per_task;
    atomic_bool overflowed;
} Rows;

static void quantize_some(void *context, int64_t task, int seat) {
    (void)seat;
    Rows *job = context;
    const int last = column_axis(job->to);
    const int64_t end = smaller((task + 1) * job->rows_per_task, job->rows);
    bool overflowed = false;
    for (int64_t row = task * job->rows_per_task; row < end; row++) {
        job->scales[row] =
            quantize_row(view_line(job->to, view_address(job->to, last, row), last),
                         view_line(job->from, view_address(job->from, last, row), last),
                         view_columns(job->to), &overflowed);
    }
    if (overflowed) job->overflowed = true;
}

Status quantize_on_host(const View *to, const View *from, float *scales, Run *run) {
    Rows rows = {to,
                 from,
                 scales,
                 view_count(to, column_axis(to)),
                 divide_up(TASK_ELEMENTS, view_columns(to)),
                 false};
    const Status status =
        run_tasks(run, divide_up(rows.rows, rows.rows_per_task), quantize_some, &rows);
    run->overflowed |= rows.overflowed;
    return status;
}
