#include "kernels.h"

#include <stdlib.h>

#include "algorithms.h"
#include "base/integers.h"
#include "cpu/epilogue/apply.h"
#include "cpu/row_scale.h"
#include "faults.h"
#include "host/convert.h"
#include "layers.h"
#include "nearest.h"
#include "plan/algorithms/algorithms.h"
#include "problem/formulas/components.h"
#include "problem/formulas/unwrap.h"
#include "quantized.h"
#include "residues.h"
#include "select/architecture.h"
#include "streams.h"

enum { TILE_K = 16, HANDOFF_BYTES = 64 };

// Integers are summed in 64 bits, and floats in float64 with a rounding wherever the GPU has one.
typedef union {
    double real;
    uint64_t integer;
} Number;

static Line numbers_line(Number *numbers, Type type) {
    return dense_line(numbers, type_is_float(type) ? TYPE_F64
                               : type == TYPE_U64  ? TYPE_U64
                                                   : TYPE_I64);
}

static void read_numbers(Number *numbers, char *from, int64_t stride, Type type, int64_t count) {
    convert_line(numbers_line(numbers, type), (Line){from, stride, type, false}, type, count);
}

static void round_numbers(Number *numbers, Type type, int count) {
    Number stored[MAX_EPILOGUE_LINE];
    convert_line(dense_line(stored, type), numbers_line(numbers, type), type, count);
    read_numbers(numbers, (char *)stored, type_size(type), type, count);
}

int64_t count_matrices(const ResultShape *shape) {
    return shape->batch[0] * shape->batch[1] * shape->batch[2];
}

char *element(const Matrices *x, const ResultShape *shape, int64_t matrix, int64_t row,
              int64_t column) {
    int64_t offset = row * x->row_stride + column * x->column_stride;
    for (int axis = KERNEL_BATCH_AXES - 1; axis >= 0; axis--) {
        offset += matrix % shape->batch[axis] * x->batch_strides[axis];
        matrix /= shape->batch[axis];
    }
    return x->data ? x->data + offset : NULL;
}

static Line line_at(const Matrices *x, const ResultShape *shape, int64_t matrix, int64_t row,
                    int64_t column) {
    return (Line){element(x, shape, matrix, row, column), x->column_stride, x->type, false};
}

// `gates` has no address if there are none.
static void finish_gated_line(const DeviceEpilogue *epilogue, const ResultShape *shape,
                              int64_t matrix, int64_t row, int64_t column, int64_t offset,
                              Line sums, Line gates, int count) {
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

// Takes sums[i][j], the products of a's part i and b's part j, which are zeros if there is none.
static Line combine_parts(double *complex_sums, Number sums[2][2][MAX_EPILOGUE_LINE], int count) {
    for (int64_t i = 0; i < count; i++) {
        complex_sums[2 * i] = sums[0][0][i].real - sums[1][1][i].real;
        complex_sums[2 * i + 1] = sums[0][1][i].real + sums[1][0][i].real;
    }
    return dense_line(complex_sums, TYPE_C128);
}

typedef struct {
    Launch launch;
    Type sum;
} Multiply;

// It touches only its own copies, and would take most of a sanitized run's time.
__attribute__((no_sanitize("address", "thread", "undefined"))) static void
add_products(Number *restrict sums, Number a, const Number *restrict b, Type sum, int count) {
    const bool is_float = type_is_float(sum);
    for (int i = 0; i < count && sum == TYPE_F64; i++) sums[i].real += a.real * b[i].real;
    for (int i = 0; i < count && sum < TYPE_F64 && is_float; i++)
        sums[i].real = (float)(sums[i].real + a.real * b[i].real);
    for (int i = 0; i < count && !is_float; i++) sums[i].integer += a.integer * b[i].integer;
}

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

static Status launch_summing_in(Type sum, bool takes_any_strides, const Launch *launch,
                                void *stream) {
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

#define DEFINE_LAUNCHER(kind, sum)                                                                 \
    static Status launch_##kind##_##sum(const Launch *launch, void *stream) {                      \
        return launch_summing_in(TYPE_##sum, BACKEND_##kind == BACKEND_SIMT, launch, stream);      \
    }

DEFINE_LAUNCHER(WMMA, F16)
DEFINE_LAUNCHER(WMMA, F32)
DEFINE_LAUNCHER(WMMA, I32)
DEFINE_LAUNCHER(SIMT, F16)
DEFINE_LAUNCHER(SIMT, F32)
DEFINE_LAUNCHER(SIMT, F64)
DEFINE_LAUNCHER(SIMT, I32)
DEFINE_LAUNCHER(SIMT, I64)

// The rate is low, so that small products are cut into chunks too.
#define ROW(kernel_name, kind, operands, packed, sum, layouts)                                     \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_##kind,                                                                    \
     .algorithm = &DIRECT,                                                                         \
     .operand_types = (operands),                                                                  \
     .packed_type = TYPE_##packed,                                                                 \
     .sum_type = TYPE_##sum,                                                                       \
     .promotes = BACKEND_##kind == BACKEND_SIMT,                                                   \
     .tile_m = 32,                                                                                 \
     .tile_n = 32,                                                                                 \
     .tile_k = TILE_K,                                                                             \
     .rate = 4,                                                                                    \
     GPU_SIDE(kind, layouts,                                                                       \
              {launch_##kind##_##sum, launch_##kind##_##sum,                                       \
               BACKEND_##kind == BACKEND_WMMA ? launch_WMMA_BINS : NULL, PAIRING(kind, sum)},      \
              {launch_##kind##_##sum, launch_##kind##_##sum, NULL, PAIRING(kind, sum)},            \
              {(layouts) & MN_MAJOR ? launch_##kind##_##sum : NULL})}

#define PAIRING(kind, sum)                                                                         \
    (BACKEND_##kind == BACKEND_WMMA && TYPE_##sum == TYPE_F32 ? launch_WMMA_F32 : NULL)

// These are slower than simt, so that only a named back end runs them.
#define SPLIT_ROW(kernel_name, type, component, launcher, layouts, kind)                           \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_WMMA,                                                                      \
     .algorithm = &(kind),                                                                         \
     .operand_types = TYPE_BIT(TYPE_##type),                                                       \
     .packed_type = TYPE_##component,                                                              \
     .sum_type = TYPE_##type,                                                                      \
     .promotes = true,                                                                             \
     .tile_m = 32,                                                                                 \
     .tile_n = 32,                                                                                 \
     .tile_k = TILE_K,                                                                             \
     .rate = 2,                                                                                    \
     GPU_SIDE(WMMA, layouts, {launch_WMMA_##launcher}, {launch_WMMA_##launcher})}

#define RESIDUE_ROW(kernel_name, type)                                                             \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_WMMA,                                                                      \
     .algorithm = &RESIDUES,                                                                       \
     .operand_types = TYPE_BIT(TYPE_##type),                                                       \
     .packed_type = TYPE_I8,                                                                       \
     .sum_type = TYPE_##type,                                                                      \
     .promotes = true,                                                                             \
     .tile_m = 32,                                                                                 \
     .tile_n = 32,                                                                                 \
     .tile_k = TILE_K,                                                                             \
     GPU_SIDE(WMMA, K_MAJOR, {launch_WMMA_RESIDUES, launch_WMMA_RESIDUES})}

#define WEIGHT_ROW(kernel_name, kind, x)                                                           \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_WMMA,                                                                      \
     .algorithm = &(kind),                                                                         \
     .operand_types = TYPE_BIT(TYPE_##x),                                                          \
     .packed_type = TYPE_NONE,                                                                     \
     .sum_type = TYPE_F32,                                                                         \
     .promotes = true,                                                                             \
     .tile_m = 8,                                                                                  \
     .tile_n = 32,                                                                                 \
     .tile_k = WEIGHT_STEP,                                                                        \
     .rate = 8,                                                                                    \
     GPU_SIDE(WMMA, K_MAJOR, {launch_WMMA_F32, launch_WMMA_F32},                                   \
              {launch_WMMA_F32, launch_WMMA_F32})}

#define GPU_SIDE(kind, layouts, ...)                                                               \
    .gpu = {.architecture =                                                                        \
                BACKEND_##kind == BACKEND_SIMT ? &STRIDED_ARCHITECTURE : &PORTABLE_ARCHITECTURE,   \
            .handoff_bytes = BACKEND_##kind == BACKEND_SIMT ? HANDOFF_BYTES : 0,                   \
            .threads = 128,                                                                        \
            .blocks_per_multiprocessor = 1,                                                        \
            .stages_per_step = 1,                                                                  \
            .majors = (layouts),                                                                   \
            .launch = {__VA_ARGS__}}

void register_kernels(void) {
    static const Kernel ROWS[] = {
        ROW("wmma_f16_32x32", WMMA, TYPE_BIT(TYPE_F16), NONE, F32, K_MAJOR | MN_MAJOR),
        ROW("wmma_bf16_32x32", WMMA, TYPE_BIT(TYPE_BF16), NONE, F32, K_MAJOR | MN_MAJOR),
        ROW("wmma_tf32_32x32", WMMA, TYPE_BIT(TYPE_TF32), NONE, F32, K_MAJOR),
        ROW("wmma_f16_sum16_32x32", WMMA, TYPE_BIT(TYPE_F16), NONE, F16, K_MAJOR | MN_MAJOR),
        ROW("wmma_i8_32x32", WMMA, TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8), NONE, I32, K_MAJOR),
        ROW("simt_f32_32x32", SIMT, TYPE_BIT(TYPE_F32), NONE, F32, K_MAJOR | MN_MAJOR),
        ROW("simt_f16_sum16_32x32", SIMT, TYPE_BIT(TYPE_F16), F32, F16, K_MAJOR | MN_MAJOR),
        ROW("simt_f64_32x32", SIMT, TYPE_BIT(TYPE_F64), NONE, F64, K_MAJOR | MN_MAJOR),
        ROW("simt_i32_32x32", SIMT, TYPE_BIT(TYPE_I32), NONE, I32, K_MAJOR | MN_MAJOR),
        ROW("simt_i64_32x32", SIMT, TYPE_BIT(TYPE_I64), NONE, I64, K_MAJOR | MN_MAJOR),
        SPLIT_ROW("wmma_f32_32x32", F32, BF16, F32, K_MAJOR | MN_MAJOR, SPLIT_FLOATS),
        SPLIT_ROW("wmma_fp16x3_32x32", F32, F16, F32, K_MAJOR | MN_MAJOR, SPLIT_FLOATS),
        SPLIT_ROW("wmma_i32_32x32", I32, I8, I32, K_MAJOR, SPLIT_INTEGERS),
        SPLIT_ROW("wmma_i64_32x32", I64, I8, I32, K_MAJOR, SPLIT_INTEGERS),
        RESIDUE_ROW("wmma_residues_f32_32x32", F32),
        RESIDUE_ROW("wmma_residues_f64_32x32", F64),
        WEIGHT_ROW("wmma_weight_f16_8x32", WEIGHT_ONLY, F16),
        WEIGHT_ROW("wmma_weight_bf16_8x32", WEIGHT_ONLY, BF16),
        WEIGHT_ROW("wmma_block_fp8_8x32", BLOCK_SCALED, E4M3),
        {0},
    };
    kernels_register(ROWS);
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

Status launch_finish(const Finish *finish, void *stream) {
    TRY(attempt(__func__));
    return enqueue(stream, finish_all, finish, sizeof *finish);
}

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

Status launch_copy(const DeviceCopy *copy, void *stream) {
    TRY(attempt(__func__));
    return enqueue(stream, copy_all, copy, sizeof *copy);
}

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

Status launch_permute(const Permutation *permutation, void *stream) {
    TRY(attempt(__func__));
    return enqueue(stream, permute_all, permutation, sizeof *permutation);
}

static void scale_all_rows(const void *argument) {
    const RowScaling *job = argument;
    const DeviceCopy *copy = &job->copy;
    for (int64_t line = 0; line < count_lines(copy); line++) {
        char *scale = job->scales + line * type_size(job->scale_type);
        scale_row(line_of(copy, &copy->to, line), line_of(copy, &copy->from, line),
                  copy->shape[COPY_AXES - 1], dense_line(scale, job->scale_type));
    }
}

Status launch_scale_rows(const RowScaling *scaling, void *stream) {
    TRY(attempt(__func__));
    return enqueue(stream, scale_all_rows, scaling, sizeof *scaling);
}
