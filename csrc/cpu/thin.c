// The method for a few rows by a large operand, which is read once, where it lies. It also takes a
// K of 0.
#include "base/integers.h"
#include "cpu/finish_row.h"

enum {
    SHORTEST_K = 64,     // below it, adding up the parts would take longer than making them
    WIDEST_BLOCK = 4096, // shared among its rows, so that their sums stay in the level 1 cache
    BLOCK_ALONG_K = 128,
    WIDEST_VECTOR = 8,
};

// The shape alone decides, because the two methods add in different orders.
bool thin_can_multiply(const Driver *driver) {
    const bool order_matters = driver->problem->is_reproducible && type_is_float(driver->sum_type);
    return driver->k == 0 || (driver->kernel->cpu.multiply_thin && driver->m <= MOST_THIN_ROWS &&
                              driver->k >= SHORTEST_K && !order_matters);
}

typedef struct {
    Driver *driver;
    const Block *block;
    Operand a, b; // if b's lines are rows, its axes are swapped here
    bool reads_b_in_place;
    int64_t size; // of a number
    int lanes, depth;
    char *totals, *lines;
    ThinStep step;
} Work;

// Bytes are multiplied as float32, which holds a part's sum exactly.
static Type number_type(const Driver *driver) {
    return type_size(driver->sum_type) == 8 ? TYPE_F64 : TYPE_F32;
}

static int step_depth(const Driver *driver) { return STEP_WORDS * driver->kernel->cpu.thin_lanes; }

static bool lines_are_columns(const Driver *driver) { return operand_runs_along_k(&driver->b); }

// The numbers in one of a's rows, a row of sums, or a converted line of b.
static int64_t longest_line(const Driver *driver) {
    return round_up(max(min(driver->k, step_depth(driver)), driver->block_n) +
                        (int64_t)THIN_LINES * WIDEST_VECTOR,
                    CACHE_LINE);
}

static int64_t cut(Driver *driver, int threads) {
    driver->block_m = (int)min(driver->m, MOST_THIN_ROWS);
    const int64_t widest =
        lines_are_columns(driver) ? BLOCK_ALONG_K : WIDEST_BLOCK / driver->block_m;
    const int64_t blocks =
        round_up(ceil_div(driver->n, widest), ceil_div(threads, problem_batch(driver->problem)));
    driver->block_n = (int)round_up(ceil_div(driver->n, blocks), WIDEST_VECTOR);
    return (3 * driver->block_m + THIN_LINES) * longest_line(driver) *
           type_size(number_type(driver));
}

// Points the step at `count` lines, which are converted first if the kernel cannot read them.
static void multiply_lines(Work *work, char *from, int64_t pitch, int count) {
    ThinStep *step = &work->step;
    if (work->reads_b_in_place && count == THIN_LINES) {
        step->b = from;
        step->b_type = work->b.view->type;
        step->b_pitch = pitch;
    } else {
        Operand b = work->b;
        b.extent_stride = pitch;
        step->b = work->lines;
        step->b_type = b.packed_type;
        step->b_pitch = step->length * work->size;
        memset(work->lines + count * step->b_pitch, 0, (THIN_LINES - count) * step->b_pitch);
        driver_note_overflow(work->driver,
                             pack_rows(&b, work->lines, step->b_pitch, from, count, step->length));
    }
    work->driver->kernel->cpu.multiply_thin(step);
}

// Adds `parts` parts of each of `count` sums, one after the other, to the totals from `first` on.
static void add_parts(const Work *work, int first, int count, int parts) {
#define ADD(Total, Part, as_total)                                                                 \
    for (int64_t part = 0; part < parts; part++) {                                                 \
        for (int64_t i = 0; i < count; i++)                                                        \
            ((Total *)totals)[i] += as_total((const Part *)sums)[i * parts + part];                \
    }
    for (int64_t row = 0; row < work->step.rows; row++) {
        char *restrict totals = work->totals + row * work->step.sums_pitch + first * work->size;
        const char *restrict sums = work->step.sums + row * work->step.sums_pitch;
        if (work->driver->sum_type == TYPE_F32) ADD(float, float, )
        if (work->driver->sum_type == TYPE_F64) ADD(double, double, )
        if (work->driver->sum_type == TYPE_I32) ADD(uint32_t, float, (int32_t))
    }
#undef ADD
}

static void multiply_columns(Work *work, char *b) {
    const int64_t pitch = work->b.extent_stride;
    work->step.length = work->depth;
    for (int column = 0; column < work->block->columns; column += THIN_LINES) {
        const int count = (int)min(THIN_LINES, work->block->columns - column);
        multiply_lines(work, b + column * pitch, pitch, count);
        add_parts(work, column, count, work->lanes);
    }
}

static void multiply_rows(Work *work, char *b) {
    ThinStep *step = &work->step;
    const char *a = step->a;
    const int64_t pitch = work->b.extent_stride;
    step->length = work->block->columns;
    for (int part = 0; part < work->lanes; part++) {
        for (int64_t row = 0; row < step->rows; row++)
            memset(step->sums + row * step->sums_pitch, 0,
                   round_up(step->length, WIDEST_VECTOR) * work->size);
        for (int k = part; k < work->depth; k += THIN_LINES * work->lanes) {
            step->a = a + k * work->size;
            multiply_lines(work, b + k * pitch, work->lanes * pitch,
                           (int)min(THIN_LINES, ceil_div(work->depth - k, work->lanes)));
        }
        add_parts(work, 0, step->length, 1);
    }
    step->a = a;
}

static Work begin(Driver *driver, const Block *block) {
    const Type type = driver->b.view->type;
    Work work = {driver,
                 block,
                 driver->a,
                 driver->b,
                 .lanes = driver->kernel->cpu.thin_lanes,
                 .totals = block->scratch};
    work.a.packed_type = work.b.packed_type = number_type(driver);
    work.size = type_size(work.a.packed_type);
    if (!lines_are_columns(driver)) {
        work.b.extent_stride = driver->b.k_stride;
        work.b.k_stride = driver->b.extent_stride;
    }
    work.reads_b_in_place = (driver->kernel->cpu.thin_types & TYPE_BIT(type)) &&
                            work.b.k_stride == type_size(type) && operand_is_native(&work.b, type);
    const int64_t pitch = longest_line(driver) * work.size, rows_bytes = block->rows * pitch;
    work.step = (ThinStep){.a = work.totals + rows_bytes,
                           .a_pitch = pitch,
                           .sums_pitch = pitch,
                           .sums = work.totals + 2 * rows_bytes,
                           .rows = block->rows,
                           .along_k = lines_are_columns(driver)};
    work.lines = work.totals + 3 * rows_bytes;
    for (int64_t row = 0; row < block->rows; row++)
        memset(work.totals + row * pitch, 0, block->columns * work.size);
    return work;
}

static void multiply(Driver *driver, const Block *block) {
    Work work = begin(driver, block);
    const int64_t pitch = work.step.a_pitch;
    char *rows_of_a = work.totals + block->rows * pitch;
    for (int64_t k = 0; k < block->depth; k += work.depth) {
        if (driver_has_stopped(driver, block)) return;
        work.depth = (int)min(step_depth(driver), block->depth - k);
        driver_note_overflow(driver,
                             pack_rows(&work.a, rows_of_a, pitch, block->a + k * work.a.k_stride,
                                       block->rows, work.depth));
        for (int64_t row = 0; row < block->rows; row++)
            memset(rows_of_a + row * pitch + work.depth * work.size, 0,
                   work.size * THIN_LINES * WIDEST_VECTOR);
        (work.step.along_k ? multiply_columns : multiply_rows)(&work,
                                                               block->b + k * driver->b.k_stride);
        driver_note_work(driver, (int64_t)block->rows * block->columns * work.depth);
    }
    for (int row = 0; row < block->rows; row++)
        finish_row(driver, block, work.totals + row * pitch, row, 0, block->columns);
}

const Method THIN = {cut, multiply};
