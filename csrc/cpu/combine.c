#include "cpu/combine.h"

#include "base/integers.h"
#include "host/convert.h"
#include "host/tasks.h"
#include "problem/formulas/complex.h"

enum { CHUNK = 256 };

#define TIMES(x, y) ((x) * (y))
DEFINE_COMBINATION(combine_floats, float, TIMES)
DEFINE_COMBINATION(combine_doubles, double, TIMES)

typedef struct {
    const Combination *combination;

    int64_t chunks_in_row, chunks, chunks_per_task;
    atomic_bool overflowed;
} Chunks;

static Line line_from(const View *view, int64_t row, int64_t column) {
    const int last = column_axis(view);
    return view_line(view, view_address(view, last, row) + column * view->strides[last], last);
}

static void combine_chunk(Chunks *job, int64_t row, int64_t column) {
    const Combination *how = job->combination;
    const Problem *p = &how->problem;
    const int count = (int)min(CHUNK, view_columns(&p->d) - column);
    const Line sums = line_from(&how->products, row, column);
    const Type type = type_complex(sums.type);
    const int64_t of_a = how->to_imaginary[ROLE_A], of_b = how->to_imaginary[ROLE_B];
    double results[2 * CHUNK], c[2 * CHUNK];
    if (problem_reads_c(p) &&
        convert_line(dense_line(c, type), line_from(&p->c, row, column), type, count))
        job->overflowed = true;
#define COMBINE_ALL(Number, combine)                                                               \
    for (int64_t i = 0; i < count; i++) {                                                          \
        const char *at = sums.data + i * sums.stride;                                              \
        const Number products[] = {*(const Number *)at, of_b ? *(const Number *)(at + of_b) : 0,   \
                                   of_a ? *(const Number *)(at + of_a) : 0,                        \
                                   of_a && of_b ? *(const Number *)(at + of_a + of_b) : 0};        \
        combine((Number *)results + 2 * i, products, p->epilogue.alpha, p->epilogue.beta,          \
                problem_reads_c(p) ? (Number *)c + 2 * i : NULL);                                  \
    }
    if (type == TYPE_C64) COMBINE_ALL(float, combine_floats)
    if (type == TYPE_C128) COMBINE_ALL(double, combine_doubles)
#undef COMBINE_ALL
    convert_line(line_from(&p->d, row, column), dense_line(results, type), p->arithmetic.result,
                 count);
}

static void combine_some(void *context, int64_t task, int seat) {
    (void)seat;
    Chunks *job = context;
    const int64_t end = min((task + 1) * job->chunks_per_task, job->chunks);
    for (int64_t chunk = task * job->chunks_per_task; chunk < end; chunk++)
        combine_chunk(job, chunk / job->chunks_in_row, chunk % job->chunks_in_row * CHUNK);
}

Status combine_on_host(const Combination *combination, Run *run) {
    const View *to = &combination->problem.d;
    Chunks job = {combination, .chunks_in_row = ceil_div(view_columns(to), CHUNK)};
    job.chunks = view_count(to, column_axis(to)) * job.chunks_in_row;
    job.chunks_per_task = TASK_ELEMENTS / min(view_columns(to), CHUNK);
    const Status status =
        run_tasks(run, ceil_div(job.chunks, job.chunks_per_task), combine_some, &job);
    run->overflowed |= job.overflowed;
    return status;
}
