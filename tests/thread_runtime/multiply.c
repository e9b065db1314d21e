#include "multiply.h"

#include <stdlib.h>

#include "algorithms.h"
#include "base/integers.h"
#include "finish.h"
#include "layers.h"
#include "numbers.h"
#include "problem/formulas/components.h"
#include "quantized.h"
#include "residues.h"
#include "streams.h"

typedef struct {
    Launch launch;
    Type sum;
} Multiply;

static void sum_products(Number *sums, const Number *a, const Number *b, int64_t depth, Type sum,
                         int count) {
    for (int64_t k = 0; k < depth; k++) {
        add_products(sums, a[k], b + k * count, sum, count);
        if (k == depth - 1 || (sum == TYPE_F16 && k % 16 == 15)) round_numbers(sums, sum, count);
    }
}

// From a's row or b's column `line`, at `k`, and on along K for a or along N for b.
static void read_operand(Number *numbers, const Launch *at, Role operand, int64_t matrix,
                         int64_t line, int64_t k, int64_t count, int64_t part) {
    const bool is_a = operand == ROLE_A;
    const Matrices *x = is_a ? &at->a : &at->b;
    if (is_a ? at->groups.x_scales.data != NULL : at->groups.format.type != TYPE_NONE) {
        for (int64_t i = 0; i < count; i++)
            numbers[i].real =
                dequantized_at(at, operand, matrix, is_a ? line : line + i, is_a ? k + i : k);
        return;
    }
    if (at->predicate.kind != PREDICATE_IF_SPLIT) {
        char *first = element(x, &at->shape, matrix, is_a ? line : k, is_a ? k : line);
        const Type type = type_part(x->type);
        read_numbers(numbers, first + part * type_size(type), x->column_stride, type, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = is_a ? line : 0, column = is_a ? 0 : line + i;
        const Line components = {element(x, &at->shape, matrix, row, column),
                                 is_a ? x->column_stride : x->row_stride, x->type, false};
        const char *largest = element(&at->largest[operand], &at->shape, matrix, row, column);
        numbers[i].real =
            joined_components(components, is_a ? k + i : k, TILE_K, (const float *)largest,
                              *at->predicate.operand_flags[operand]);
    }
}

// `gate_sums` has those of the whole launch, if it has a gate.
static void multiply_strip(const Multiply *job, int64_t matrix, int64_t slice, int64_t column,
                           int count, const Matrices *gate_sums) {
    const Launch *at = &job->launch;
    const ResultShape *shape = &at->shape;
    int64_t first = slice * at->slice_depth, depth = max(min(at->slice_depth, at->k - first), 0);
    if (at->predicate.kind == PREDICATE_IF_SPLIT) { // the components are joined as they are read
        first /= FLOAT_COMPONENTS(at->a.type);
        depth /= FLOAT_COMPONENTS(at->a.type);
    } else if (at->predicate.kind == PREDICATE_DIAGONAL) {
        const DigitRange digits = predicate_digits(&at->predicate);
        first = (int64_t)digits.first * at->predicate.digit_depth;
        depth = (int64_t)digits.count * at->predicate.digit_depth;
    }
    const int a_parts = 1 + type_is_complex(at->a.type), b_parts = 1 + type_is_complex(at->b.type);
    Number *a = malloc((depth * (b_parts * count + 1) + 1) * sizeof *a), *b = a + depth;
    for (int64_t k = 0; k < b_parts * depth; k++)
        read_operand(b + k * count, at, ROLE_B, matrix, column, first + k % depth, count,
                     k / depth);
    // Of a triangle, it leaves out as much as any kernel may.
    const int64_t parts_across = at->is_triangular ? shape->n / shape->m : 1;
    for (int64_t row = 0; row < shape->m; row++) {
        const int written =
            at->is_triangular ? (int)min((row + 1) * parts_across - column, count) : count;
        // The same goes for the tiles that a guard excludes.
        const int parts = at->verdicts.is_complex && !type_is_complex(at->b.type) ? 2 : 1;
        bool has_work = false;
        for (int i = 0; i < written && !has_work; i++)
            has_work = is_wanted(at, matrix, row, (column + i) / parts);
        if (!has_work) continue;
        Number sums[2][2][MAX_EPILOGUE_LINE];
        for (int i = 0; i < (a_parts * b_parts > 1 ? 4 : 1); i++)
            memset(sums[i / 2][i % 2], 0, count * sizeof(Number));
        for (int i = 0; i < a_parts; i++) {
            read_operand(a, at, ROLE_A, matrix, row, first, depth, i);
            for (int j = 0; j < b_parts; j++)
                sum_products(sums[i][j], a, b + j * depth * count, depth, job->sum, count);
        }
        double combined[2 * MAX_EPILOGUE_LINE];
        finish_gated_line(&at->epilogue, shape, matrix, row, column, slice * shape->slice_stride,
                          a_parts * b_parts > 1 ? combine_parts(combined, sums, count)
                                                : numbers_line(sums[0][0], job->sum),
                          line_at(gate_sums, shape, matrix, row, column), written);
    }
    free(a);
}

static void multiply_strips(const Multiply *job, const Matrices *gate_sums) {
    const ResultShape *shape = &job->launch.shape;
    for (int64_t index = 0; index < count_matrices(shape) * shape->slices; index++) {
        for (int64_t column = 0; column < shape->n; column += MAX_EPILOGUE_LINE) {
            multiply_strip(job, index / shape->slices, index % shape->slices, column,
                           (int)min(MAX_EPILOGUE_LINE, shape->n - column), gate_sums);
        }
    }
}

static void multiply_dense(const Multiply *job) {
    Multiply of_gate = *job;
    Matrices gate_sums = {0};
    if (job->launch.gate.data) {
        gate_sums = redirect_to_gate(&of_gate.launch);
        multiply_strips(&of_gate, &(Matrices){0});
    }
    multiply_strips(job, &gate_sums);
    free(gate_sums.data);
}

static void multiply(const void *argument) {
    const Multiply *job = argument;
    const Launch *launch = &job->launch;
    const StreamK *stream_k = &launch->stream_k;
    if (!predicate_holds(&launch->predicate)) return;
    if (stream_k->blocks > 0) memset(stream_k->states, 0, (size_t)stream_k->blocks * HANDOFF_BYTES);
    if (launch->offsets.axis == RAGGED_NONE) multiply_dense(job);
    for (int64_t expert = 0; expert < launch->offsets.experts; expert++)
        multiply_dense(&(Multiply){launch_of_expert(launch, expert), job->sum});
    clear_spare_rows(&launch->offsets, &launch->epilogue, launch->shape.n);
}

static bool is_readable(const Matrices *x, int64_t rows, int64_t columns, bool runs_along_rows) {
    const int64_t step = runs_along_rows ? x->column_stride : x->row_stride;
    const int64_t pitch = runs_along_rows ? x->row_stride : x->column_stride;
    return (uintptr_t)x->data % GPU_ALIGNMENT == 0 &&
           (step == type_size(x->type) || (runs_along_rows ? columns : rows) == 1) &&
           (pitch % GPU_ALIGNMENT == 0 || (runs_along_rows ? rows : columns) == 1);
}

static bool has_true_extents(const DeviceEpilogue *epilogue, const ResultShape *shape) {
    FOR_EACH_ROLE (role, epilogue->vectors) {
        const Matrices *vector = &VECTOR_INPUT(*epilogue, role);
        const bool is_row = vector->extent == EXTENT_ROW;
        if ((is_row ? shape->m : shape->n) > 1 &&
            (is_row ? vector->row_stride : vector->column_stride))
            return false;
    }
    return true;
}

Status launch_summing_in(Type sum, bool takes_any_strides, const Launch *launch, void *stream) {
    TRY(attempt("launch_multiply"));
    const int64_t k = launch->k;
    const bool is_packed =
        is_readable(&launch->a, launch->shape.m, k, launch->a_major == K_MAJOR) &&
        is_readable(&launch->b, k, launch->shape.n, launch->b_major == MN_MAJOR) &&
        (!launch->gate.data ||
         is_readable(&launch->gate, k, launch->shape.n, launch->b_major == MN_MAJOR)) &&
        (launch->offsets.axis != RAGGED_ROWS || launch->a_major == K_MAJOR) &&
        (launch->offsets.axis != RAGGED_K || (launch->a_major & launch->b_major) == MN_MAJOR);
    const bool is_complex = type_is_complex(launch->a.type) || type_is_complex(launch->b.type);
    if ((!takes_any_strides && (!is_packed || is_complex)) ||
        is_complex != type_is_complex(launch->epilogue.d.type) ||
        launch->shape.slices != ceil_div(k, launch->slice_depth) ||
        !has_true_extents(&launch->epilogue, &launch->shape)) {
        return fail(STATUS_DEVICE_ERROR, "a kernel was given a launch that no GPU kernel takes");
    }
    return enqueue(stream, multiply, &(Multiply){*launch, sum}, sizeof(Multiply));
}
