// The method for a few rows by a large operand, which is read once, where it lies. It also takes a
// K of 0.
#include "base/integers.h"
#include "cpu/epilogue/finish_row.h"
#include "cpu/kernels/tile.h"
#include "cpu/methods/methods.h"

enum {
    SHORTEST_K = 64,     // below it, adding up the strands would take longer than making them
    WIDEST_BLOCK = 4096, // shared among its rows, so that their sums stay in the level 1 cache
    BLOCK_ALONG_K = 128,
    WIDEST_VECTOR = 8,
};

static bool takes(Driver *driver) {
    const bool is_thin = driver->kernel->cpu.multiply_thin &&
                         min(driver->m, driver->n) <= MOST_THIN_ROWS && driver->k >= SHORTEST_K &&
                         !driver_must_keep_order(driver);
    if (!is_thin && driver->k > 0) return false;
    // A complex b has half the strands, so the result's layout must not settle which operand is b.
    const bool b_is_smaller =
        driver->n == driver->m ? driver->b.parts > driver->a.parts : driver->n < driver->m;
    if (b_is_smaller && driver->n <= MOST_THIN_ROWS) driver_swap_operands(driver);
    return true;
}

typedef struct {
    Driver *driver;
    const Block *block;
    Operand a, b; // if b's lines are rows, its axes are swapped here
    bool reads_b_in_place;
    int64_t size; // of a real number
    int strands;  // of each sum: see ThinStep
    int depth;
    char *totals, *lines;
    ThinStep step;
} Work;

// Bytes are multiplied as float32, which holds a strand's sum exactly.
static Type number_type(const Driver *driver) {
    return type_size(driver->sum_type) == 8 ? TYPE_F64 : TYPE_F32;
}

// The parts of a complex b take a lane each.
static int count_strands(const Driver *driver) {
    return driver->kernel->cpu.thin_lanes / driver->b.parts;
}

static int step_depth(const Driver *driver) { return STEP_WORDS * count_strands(driver); }

static bool lines_are_columns(const Driver *driver) { return operand_runs_along_k(&driver->b); }

// The numbers in one of a's rows, a row of sums, or a converted line of b.
static int64_t longest_line(const Driver *driver) {
    return round_up(max(min(driver->k, step_depth(driver)), driver->block_n) *
                            max(driver->a.parts, driver->b.parts) +
                        (int64_t)THIN_LINES * WIDEST_VECTOR,
                    CACHE_LINE);
}

static int64_t cut(Driver *driver, int threads) {
    driver->block_m = (int)min(driver->m, MOST_THIN_ROWS);
    const int64_t widest = lines_are_columns(driver)
                               ? BLOCK_ALONG_K
                               : WIDEST_BLOCK / driver->block_m / driver->a.parts / driver->b.parts;
    const int64_t blocks =
        round_up(ceil_div(driver->n, widest),
                 ceil_div(threads, problem_batch(driver->problem) * driver->shares));
    driver->block_n = (int)round_up(ceil_div(driver->n, blocks), WIDEST_VECTOR);
    return (3 * driver->block_m * driver->a.parts + THIN_LINES) * longest_line(driver) *
           type_size(number_type(driver));
}

// Points the step at `count` lines, which are converted first if the kernel cannot read them.
static void multiply_lines(Work *work, char *from, int64_t pitch, int count) {
    ThinStep *step = &work->step;
    // A lone line can stand for the others, unless they would be added to it.
    if (work->reads_b_in_place && (count == THIN_LINES || (count == 1 && step->along_k))) {
        step->b = from;
        step->b_type = type_part(work->b.view->type);
        step->b_pitch = count == 1 ? 0 : pitch;
    } else {
        Operand b = work->b;
        b.extent_stride = pitch;
        step->b = work->lines;
        step->b_type = type_part(b.packed_type);
        step->b_pitch = step->length * work->size;
        memset(work->lines + count * step->b_pitch, 0, (THIN_LINES - count) * step->b_pitch);
        driver_note_overflow(work->driver, pack_rows(&b, work->lines, step->b_pitch, from, count,
                                                     step->length / b.parts));
    }
    work->driver->kernel->cpu.multiply_thin(step);
}

// Adds the strands of each of `count` columns, one after the other, to the totals from `first` on.
static void add_strands(const Work *work, int64_t first, int64_t count, int64_t strands) {
    const int64_t parts = work->b.parts;
#define ADD(Total, Strand, as_total)                                                               \
    if (strands == 1) {                                                                            \
        for (int64_t i = 0; i < count * parts; i++)                                                \
            ((Total *)totals)[i] += as_total((const Strand *)sums)[i];                             \
    } else if (count == THIN_LINES && parts == 1) { /* the same, with the lines side by side */    \
        for (int64_t strand = 0; strand < strands; strand++) {                                     \
            FOR_EACH (i, THIN_LINES)                                                               \
                ((Total *)totals)[i] += as_total((const Strand *)sums)[i * strands + strand];      \
        }                                                                                          \
    } else {                                                                                       \
        for (int64_t i = 0; i < count * parts; i++) {                                              \
            const Strand *from =                                                                   \
                (const Strand *)sums + (i & -parts) * strands + (i & (parts - 1));                 \
            Total total = ((Total *)totals)[i];                                                    \
            for (int64_t strand = 0; strand < strands; strand++)                                   \
                total += as_total from[strand * parts];                                            \
            ((Total *)totals)[i] = total;                                                          \
        }                                                                                          \
    }
    for (int64_t row = 0; row < work->step.rows; row++) {
        char *restrict totals =
            work->totals + row * work->step.sums_pitch + first * parts * work->size;
        const char *restrict sums = work->step.sums + row * work->step.sums_pitch;
        switch (work->driver->sum_type) {
        case TYPE_F32: ADD(float, float, ) break;
        case TYPE_F64: ADD(double, double, ) break;
        default: ADD(uint32_t, float, (int32_t)) break;
        }
    }
#undef ADD
}

static void multiply_columns(Work *work, char *b) {
    const int64_t pitch = work->b.extent_stride;
    work->step.length = work->depth * work->b.parts;
    for (int column = 0; column < work->block->columns; column += THIN_LINES) {
        const int count = (int)min(THIN_LINES, work->block->columns - column);
        multiply_lines(work, b + column * pitch, pitch, count);
        add_strands(work, column, count, work->strands);
    }
}

static void multiply_rows(Work *work, char *b) {
    ThinStep *step = &work->step;
    const char *a = step->a;
    const int64_t pitch = work->b.extent_stride;
    step->length = work->block->columns * work->b.parts;
    for (int strand = 0; strand < work->strands; strand++) {
        for (int64_t row = 0; row < step->rows; row++)
            memset(step->sums + row * step->sums_pitch, 0,
                   round_up(step->length, WIDEST_VECTOR) * work->size);
        for (int k = strand; k < work->depth; k += THIN_LINES * work->strands) {
            step->a = a + k * work->size * work->b.parts;
            multiply_lines(work, b + k * pitch, work->strands * pitch,
                           (int)min(THIN_LINES, ceil_div(work->depth - k, work->strands)));
        }
        add_strands(work, 0, work->block->columns, 1);
    }
}

// Gives each part of a's row a row of its own, with every number once for each part of b.
static void spread_row(const Work *work, char *to, const char *row) {
#define SPREAD(Number, A_PARTS, B_PARTS)                                                           \
    if (work->size == sizeof(Number) && work->a.parts == (A_PARTS) &&                              \
        work->b.parts == (B_PARTS)) {                                                              \
        FOR_EACH (part, A_PARTS) {                                                                 \
            __typeof__(Number) *restrict spread = (Number *)(to + part * work->step.a_pitch);      \
            for (int64_t k = 0; k < work->depth; k++) {                                            \
                FOR_EACH (copy, B_PARTS)                                                           \
                    spread[k * (B_PARTS) + copy] = ((const Number *)row)[k * (A_PARTS) + part];    \
            }                                                                                      \
        }                                                                                          \
    }
    SPREAD(float, 2, 2)
    SPREAD(float, 2, 1)
    SPREAD(float, 1, 2)
    SPREAD(double, 2, 2)
    SPREAD(double, 2, 1)
    SPREAD(double, 1, 2)
#undef SPREAD
}

// Points the step at a's rows, which are copied unless the kernel can read them as they are.
static void prepare_a(Work *work, char *from) {
    const Operand *a = &work->a;
    const bool is_real = a->parts * work->b.parts == 1;
    const bool is_dense =
        a->k_stride == type_size(a->packed_type) && operand_is_native(a, a->packed_type);
    const int64_t pitch = work->step.a_pitch, rows = work->block->rows;
    work->step.a = from;
    if (is_real && is_dense && rows == 1 && work->depth % (THIN_LINES * work->strands) == 0) return;
    char *packed = work->totals + work->step.rows * pitch;
    work->step.a = packed;
    for (int64_t row = 0; row < rows; row++, from += a->extent_stride) {
        char *to = packed + row * a->parts * pitch;
        if (is_real || !is_dense)
            driver_note_overflow(work->driver,
                                 pack_rows(a, is_real ? to : work->lines, 0, from, 1, work->depth));
        if (!is_real) spread_row(work, to, is_dense ? from : work->lines);
    }
    for (int64_t row = 0; row < work->step.rows; row++)
        memset(packed + row * pitch + work->depth * work->size * work->b.parts, 0,
               work->size * THIN_LINES * WIDEST_VECTOR);
}

static Work begin(Driver *driver, const Block *block) {
    const Type type = driver->b.view->type;
    Work work = {driver,
                 block,
                 driver->a,
                 driver->b,
                 .strands = count_strands(driver),
                 .totals = block->scratch};
    const Type number = number_type(driver);
    work.a.packed_type = work.a.parts > 1 ? type_complex(number) : number;
    work.b.packed_type = work.b.parts > 1 ? type_complex(number) : number;
    work.size = type_size(number);
    if (!lines_are_columns(driver)) {
        work.b.extent_stride = driver->b.k_stride;
        work.b.k_stride = driver->b.extent_stride;
    }
    work.reads_b_in_place = (driver->kernel->cpu.thin_types & TYPE_BIT(type_part(type))) &&
                            work.b.k_stride == type_size(type) && operand_is_native(&work.b, type);
    const int rows = block->rows * work.a.parts;
    const int64_t pitch = longest_line(driver) * work.size, rows_bytes = rows * pitch;
    work.step = (ThinStep){.a_pitch = pitch,
                           .sums_pitch = pitch,
                           .sums = work.totals + 2 * rows_bytes,
                           .rows = rows,
                           .along_k = lines_are_columns(driver)};
    work.lines = work.totals + 3 * rows_bytes;
    for (int64_t row = 0; row < rows; row++)
        memset(work.totals + row * pitch, 0, block->columns * work.size * work.b.parts);
    return work;
}

static void multiply(Driver *driver, const Block *block) {
    Work work = begin(driver, block);
    for (int64_t k = 0; k < block->depth; k += work.depth) {
        if (driver_has_stopped(driver, block)) return;
        work.depth = (int)min(step_depth(driver), block->depth - k);
        prepare_a(&work, block->a + k * work.a.k_stride);
        (work.step.along_k ? multiply_columns : multiply_rows)(&work,
                                                               block->b + k * driver->b.k_stride);
        driver_note_work(driver, (int64_t)block->rows * block->columns * work.depth);
    }
    const int64_t pitch = work.step.sums_pitch;
    for (int row = 0; row < block->rows; row++)
        finish_row(driver, block, (Sums){work.totals + row * pitch * work.a.parts, pitch}, row, 0,
                   block->columns);
}

const Method THIN = {takes, cut, multiply};
