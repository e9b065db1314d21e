#include "finish.h"

#include "algorithms.h"
#include "base/integers.h"
#include "layers.h"
#include "numbers.h"
#include "problem/formulas/unwrap.h"
#include "residues.h"
#include "streams.h"

void finish_gated_line(const DeviceEpilogue *epilogue, const ResultShape *shape, int64_t matrix,
                       int64_t row, int64_t column, int64_t offset, Line sums, Line gates,
                       int count) {
    Problem p;
    char *at[ROLE_COUNT] = {0};
    for (Role role = ROLE_C; role <= ROLE_X_SCALE; role++) {
        const Matrices *array = role == ROLE_C   ? &epilogue->c
                                : role == ROLE_D ? &epilogue->d
                                                 : &VECTOR_INPUT(*epilogue, role);
        p.views[role].type = array->type;
        p.views[role].swapped = false;
        p.views[role].strides[0] = array->column_stride;
        at[role] = element(array, shape, matrix, row, column);
    }
    at[ROLE_D] += offset;
    at[ROLE_GATE_SUMS] = gates.data;
    p.views[ROLE_GATE_SUMS] = (View){.type = gates.type, .strides = {gates.stride}};
    p.epilogue = (Epilogue){epilogue->vectors, gates.data ? ROLE_BIT(ROLE_GATE_SUMS) : 0,
                            epilogue->activation, epilogue->alpha,
                            .beta = at[ROLE_C] ? epilogue->beta : SCALAR_ZERO};
    memcpy(p.epilogue.to_preactivation, epilogue->to_preactivation,
           sizeof epilogue->to_preactivation);
    p.arithmetic.epilogue = epilogue->type;
    p.arithmetic.result = p.d.type;

    cpu_finish_line(&p, BACKEND_CPU, sums, at, 0, count);
}

void finish_line(const DeviceEpilogue *epilogue, const ResultShape *shape, int64_t matrix,
                 int64_t row, int64_t column, int64_t offset, Line sums, int count) {
    finish_gated_line(epilogue, shape, matrix, row, column, offset, sums, (Line){0}, count);
}

static void unwrap(const Finish *job, Number *totals, int64_t matrix, int64_t row, int64_t column,
                   int count) {
    for (int i = 0; i < count; i++) {
        const char *parts = element(&job->estimates, &job->shape, matrix, row, column + i);
        double estimate = 0;
        for (int64_t slice = 0; slice < job->shape.slices; slice++)
            estimate += *(const double *)(parts + slice * job->estimate_slice_stride);
        const double wrapped =
            job->is_unsigned ? (double)totals[i].integer : (double)(int64_t)totals[i].integer;
        totals[i].real = wrapped + lost_to_wrapping(wrapped, estimate);
    }
}

// Returns their type. The sums are `offset` bytes past those of the real parts.
static Type add_slices(const Finish *job, Number *totals, int64_t offset, int64_t matrix,
                       int64_t row, int64_t column, int count) {
    const ResultShape *shape = &job->shape;
    const Type type = job->sums.type, total = job->is_unsigned ? TYPE_U64 : type;
    const Type added_in = type == TYPE_F32 && job->adds_in_float64 ? TYPE_F64 : type;
    const int diagonals =
        job->predicate.kind == PREDICATE_DIAGONAL
            ? (int)min(diagonals_in_use(&job->predicate), job->predicate.diagonal + 1)
            : 1;
    Number parts[MAX_EPILOGUE_LINE];
    memset(totals, 0, count * sizeof *totals);
    for (int64_t slice = 0; slice < diagonals * shape->slices; slice++) {
        read_numbers(parts,
                     element(&job->sums, shape, matrix, row, column) + offset +
                         slice * shape->slice_stride,
                     job->sums.column_stride, type, count);
        const Number weight = {.integer = UINT64_C(1) << 8 * (slice / shape->slices)};
        add_products(totals, type_is_float(type) ? (Number){.real = 1} : weight, parts, added_in,
                     count);
    }
    if (added_in != type) round_numbers(totals, type, count);
    const bool unwraps = job->estimates.data && predicate_holds(&job->estimate_predicate);
    if (unwraps) unwrap(job, totals, matrix, row, column, count);
    return unwraps ? TYPE_F64 : total;
}

static void finish_run(const Finish *job, int64_t matrix, int64_t row, int64_t column, int count) {
    const int64_t of_a = job->to_imaginary[ROLE_A], of_b = job->to_imaginary[ROLE_B];
    Number totals[2][2][MAX_EPILOGUE_LINE];
    Line line =
        numbers_line(totals[0][0], add_slices(job, totals[0][0], 0, matrix, row, column, count));
    for (int parts = 1; parts < 4 && (of_a || of_b); parts++) {
        const int i = parts / 2, j = parts % 2;
        memset(totals[i][j], 0, count * sizeof(Number));
        if ((!i || of_a) && (!j || of_b))
            add_slices(job, totals[i][j], i * of_a + j * of_b, matrix, row, column, count);
    }
    double combined[2 * MAX_EPILOGUE_LINE];
    if (of_a || of_b) line = combine_parts(combined, totals, count);
    finish_gated_line(&job->epilogue, &job->shape, matrix, row, column, 0, line,
                      line_at(&job->gate_sums, &job->shape, matrix, row, column), count);
}

static void finish_rows(const Finish *job) {
    const ResultShape *shape = &job->shape;
    for (int64_t row = 0; row < count_matrices(shape) * shape->m; row++) {
        for (int64_t column = 0; column < shape->n; column += MAX_EPILOGUE_LINE) {
            finish_run(job, row / shape->m, row % shape->m, column,
                       (int)min(MAX_EPILOGUE_LINE, shape->n - column));
        }
    }
}

static void finish_all(const void *argument) {
    const Finish *job = argument;
    if (!guard_holds(&job->predicate.guard)) return;
    if (job->offsets.axis != RAGGED_ROWS) finish_rows(job);
    for (int64_t expert = 0; job->offsets.axis == RAGGED_ROWS && expert < job->offsets.experts;
         expert++) {
        const Finish own = finish_of_expert(job, expert);
        finish_rows(&own);
    }
    clear_spare_rows(&job->offsets, &job->epilogue, job->shape.n);
}

DEFINE_JOB_LAUNCHER(launch_finish, Finish, finish_all)
