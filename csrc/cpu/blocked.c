// The general method. For each step of K, a thread packs its block's rows of a, and then b a slab
// at a time. A slab stays in the level 2 cache while each strip of a, in level 1, is taken across
// it.
#include <math.h>

#include "base/integers.h"
#include "cpu/finish_row.h"

enum {
    MOST_ROWS = 1024,
    MOST_COLUMNS = 2048, // packing then takes a few hundredths of the time
    SMALLEST_BLOCK = 48,
    SLAB_ROW_BYTES = 1024,
    LEVEL_1_BYTES = 32 << 10,
    ROWS_BETWEEN_CHECKS = 96, // whole strips, which take the slowest kernel some milliseconds
};

_Static_assert(MOST_ROWS + TILE_ROWS <= MAX_PACKED_EXTENT,
               "a block of whole tiles must fit the line buffers");

// Where a block's pieces lie in its scratch memory, and which need none.
typedef struct {
    int word, group, strip_rows, slab_columns;
    bool reads_a_in_place, reads_b_in_place, sums_in_result, keeps_every_row, flips_a;
    int64_t a_row_pitch, a_strip_bytes, b_panel_bytes, sums_pitch;
    int64_t b, excess, edge, sums, end; // a comes first
} Layout;

// The sums are the result as they are.
static bool needs_no_epilogue(const Driver *driver) {
    const Problem *p = driver->problem;
    const Type sum = driver->kernel->sum_type;
    return !driver_cuts_k(driver) && !problem_reads_c(p) &&
           epilogue_class(&p->epilogue) == EPILOGUE_LINEAR && p->epilogue.alpha.real == 1 &&
           sum == driver->sum_type && sum == p->arithmetic.result && sum == p->d.type &&
           !p->d.swapped && p->d.strides[result_axis(driver, false)] == type_size(sum);
}

static Layout lay_out(const Driver *driver) {
    const Kernel *kernel = driver->kernel;
    const Operand *a = &driver->a, *b = &driver->b;
    Layout at = {.word = word_bytes(a->packed_type), .group = kernel->tile_k / STEP_WORDS};
    at.strip_rows = kernel->tile_m;
    const int64_t words = min(ceil_div(driver->k, at.group), STEP_WORDS);
    at.slab_columns = (int)min(SLAB_ROW_BYTES / at.word, driver->block_n);
    // Packing repays only where the copy is read several times, or lets a strided operand stay in
    // cache.
    const bool a_is_compact =
        magnitude(a->k_stride) == at.word || words * magnitude(a->k_stride) <= LEVEL_1_BYTES;
    at.reads_a_in_place = at.group == 1 && operand_is_native(a, a->packed_type) && a_is_compact &&
                          driver->block_n <= at.slab_columns;
    at.reads_b_in_place = at.group == 1 && operand_is_native(b, b->packed_type) &&
                          b->extent_stride == at.word &&
                          words * magnitude(b->k_stride) <= LEVEL_1_BYTES;
    at.sums_in_result = needs_no_epilogue(driver);
    // VNNI multiplies unsigned by signed, so of two alike, a is moved by 128 into the other's
    // range.
    at.flips_a = at.group == 4 && a->packed_type == b->packed_type;

    at.a_row_pitch = (words + PANEL_SLACK) * at.word;
    at.a_strip_bytes = at.strip_rows * at.a_row_pitch;
    at.b_panel_bytes = kernel->tile_n * at.a_row_pitch;
    at.sums_pitch = (int64_t)driver->block_n * at.word + CACHE_LINE;
    at.b = round_up(at.reads_a_in_place ? 0 : driver->block_m * at.a_row_pitch, CACHE_LINE);
    at.excess = at.b + (at.reads_b_in_place ? at.b_panel_bytes : at.slab_columns * at.a_row_pitch);
    at.edge = at.excess + (at.flips_a ? at.slab_columns * at.word : 0);
    at.sums = at.edge + (int64_t)at.strip_rows * kernel->tile_n * at.word;
    // Sums of a single step are finished a strip at a time.
    at.keeps_every_row = at.sums_in_result || driver->k > kernel->tile_k;
    const int kept_rows = at.keeps_every_row ? driver->block_m : at.strip_rows;
    at.end = at.sums + (at.sums_in_result ? 0 : kept_rows * at.sums_pitch);
    return at;
}

static int share(int64_t length, int64_t pieces, int unit) {
    return (int)round_up(ceil_div(length, pieces), unit);
}

// Large blocks pack the least, but the threads should end together.
static int64_t cut(Driver *driver, int threads) {
    const double PACKING = 12; // an element, in multiply-adds
    int64_t down = ceil_div(driver->m, MOST_ROWS), across = ceil_div(driver->n, MOST_COLUMNS);
    double best = INFINITY;
    for (int64_t blocks = 0; blocks < INT64_C(4) * threads;) {
        const int rows = share(driver->m, down, driver->kernel->tile_m),
                  columns = share(driver->n, across, driver->kernel->tile_n);
        blocks = problem_batch(driver->problem) * down * across;
        const double cost = (double)ceil_div(blocks, threads) *
                            ((double)rows * columns + PACKING * (rows + columns));
        if (cost < best) {
            best = cost;
            driver->block_m = rows;
            driver->block_n = columns;
        }
        const bool can_narrow = columns > max(SMALLEST_BLOCK, driver->kernel->tile_n);
        if (threads == 1 || (rows <= SMALLEST_BLOCK && !can_narrow)) break;
        if (rows > SMALLEST_BLOCK && (2 * rows > columns || !can_narrow)) {
            down++;
        } else {
            across++;
        }
    }
    return lay_out(driver).end;
}

// One step of one block.
typedef struct {
    Driver *driver;
    const Block *block;
    const Layout *at;
    int64_t k;
    int depth;
    MicroTile first; // all but b and the sums, for the first strip
    int64_t strip_stride;
    char *a_source;
    bool packs_strips;
} BlockStep;

static void flip_signs(char *bytes, int64_t count) {
    for (int64_t i = 0; i < count; i++) bytes[i] ^= INT8_MIN;
}

// An a that runs along K is packed later, each strip just before its first use.
static void prepare_a(BlockStep *step) {
    const Operand *a = &step->driver->a;
    const Layout *at = step->at;
    char *packed = step->block->scratch;
    const int rows = step->block->rows;
    MicroTile *tile = &step->first;
    step->a_source = step->block->a + step->k * a->k_stride;
    if (at->reads_a_in_place) {
        tile->a = step->a_source;
        tile->a_row_stride = a->extent_stride;
        tile->a_word_stride = a->k_stride;
        step->strip_stride = at->strip_rows * a->extent_stride;
        return;
    }
    step->packs_strips = operand_runs_along_k(a);
    tile->a = packed;
    tile->a_row_stride = step->packs_strips ? at->a_row_pitch : at->word;
    tile->a_word_stride = step->packs_strips ? at->word : at->strip_rows * at->word;
    step->strip_stride = at->a_strip_bytes;
    if (step->packs_strips) return;
    driver_note_overflow(step->driver, pack_panels(a, packed, at->a_strip_bytes, at->strip_rows,
                                                   step->a_source, rows, step->depth));
    if (at->flips_a) flip_signs(packed, ceil_div(rows, at->strip_rows) * at->a_strip_bytes);
}

static void pack_strip(const BlockStep *step, int row, int rows) {
    const Operand *a = &step->driver->a;
    const Layout *at = step->at;
    char *packed = step->block->scratch + row * at->a_row_pitch;
    driver_note_overflow(step->driver,
                         pack_rows(a, packed, at->a_row_pitch,
                                   step->a_source + row * a->extent_stride, rows, step->depth));
    if (at->flips_a) flip_signs(packed, rows * at->a_row_pitch);
}

// The next strip of a, which is fetched bit by bit while this one is multiplied.
typedef struct {
    const char *start;
    int64_t pitch, bytes;
    int rows;
} Upcoming;

static Upcoming next_strip(const BlockStep *step, int row, bool is_first_slab) {
    const Operand *a = &step->driver->a;
    const int rows = step->at->strip_rows, next = row + rows;
    if (next >= step->block->rows) return (Upcoming){0};
    if (step->at->reads_a_in_place || (step->packs_strips && is_first_slab)) {
        const int64_t bytes =
            a->k_stride == type_size(a->view->type) ? step->depth * a->k_stride : 0;
        return (Upcoming){step->a_source + next * a->extent_stride, a->extent_stride, bytes, rows};
    }
    const int64_t pitch = step->at->a_row_pitch;
    return (Upcoming){step->first.a + next * pitch, pitch, pitch, rows};
}

static void fetch_some(Upcoming *next, int64_t bytes) {
    for (; bytes > 0 && next->bytes > 0;
         bytes -= CACHE_LINE, next->bytes -= CACHE_LINE, next->start += CACHE_LINE) {
        for (int i = 0; i < next->rows; i++)
            __builtin_prefetch(next->start + i * next->pitch, 0, 2);
    }
}

// What moving a by 128 adds to each column's sums is the product of that column and a row of moved
// zeros.
static void find_excess(const BlockStep *step, int columns) {
    static const int8_t MOVED_ZEROS[] = {INT8_MIN, INT8_MIN, INT8_MIN, INT8_MIN};
    const Kernel *kernel = step->driver->kernel;
    const Layout *at = step->at;
    MicroTile tile = {.a = (const char *)MOVED_ZEROS,
                      .b = step->block->scratch + at->b,
                      .b_word_stride = (int64_t)kernel->tile_n * at->word,
                      .sums = step->block->scratch + at->excess,
                      .rows = 1,
                      .words = step->first.words,
                      .b_type = step->first.b_type};
    for (int column = 0; column < columns; column += kernel->tile_n) {
        kernel->cpu.multiply_tile(&tile);
        tile.b += at->b_panel_bytes;
        tile.sums += tile.b_word_stride;
    }
}

// Kernels write whole rows of a tile, so one at the result's edge goes through scratch memory.
static void multiply_edge(const BlockStep *step, MicroTile tile, int columns) {
    const Kernel *kernel = step->driver->kernel;
    char *result = tile.sums;
    const int64_t pitch = tile.sums_stride, bytes = (int64_t)columns * step->at->word;
    tile.sums = step->block->scratch + step->at->edge;
    tile.sums_stride = (int64_t)kernel->tile_n * step->at->word;
    if (tile.adds) memset(tile.sums, 0, kernel->tile_m * tile.sums_stride);
    for (int i = 0; i < tile.rows && tile.adds; i++)
        memcpy(tile.sums + i * tile.sums_stride, result + i * pitch, bytes);
    kernel->cpu.multiply_tile(&tile);
    for (int i = 0; i < tile.rows; i++)
        memcpy(result + i * pitch, tile.sums + i * tile.sums_stride, bytes);
}

// The columns of b from `first` on, of which the first `in_place` are not packed.
typedef struct {
    int first, columns, in_place;
    char *source;
} Slab;

static void multiply_strip(const BlockStep *step, const Slab *slab, int row) {
    Driver *driver = step->driver;
    const Block *block = step->block;
    const Layout *at = step->at;
    const int width = driver->kernel->tile_n;
    MicroTile tile = step->first;
    tile.a += row / at->strip_rows * step->strip_stride;
    tile.rows = (int)min(at->strip_rows, block->rows - row);
    tile.sums_stride =
        at->sums_in_result ? driver->problem->d.strides[result_axis(driver, true)] : at->sums_pitch;
    const int64_t kept_row = at->keeps_every_row ? row : 0;
    char *sums = (at->sums_in_result ? block->at[ROLE_D] : block->scratch + at->sums) +
                 kept_row * tile.sums_stride + (int64_t)slab->first * at->word;

    if (step->packs_strips && slab->first == 0) pack_strip(step, row, tile.rows);
    Upcoming next = next_strip(step, row, slab->first == 0);
    const char *panel = block->scratch + at->b;
    for (int column = 0; column < slab->columns; column += width) {
        const int64_t offset = (int64_t)column * at->word;
        const bool is_packed = column >= slab->in_place;
        tile.b = is_packed ? panel : slab->source + offset;
        tile.b_word_stride = is_packed ? (int64_t)width * at->word : driver->b.k_stride;
        tile.excess = at->flips_a ? block->scratch + at->excess + offset : NULL;
        tile.sums = sums + offset;
        fetch_some(&next, (int64_t)width * at->word);
        if (at->sums_in_result && column + width > slab->columns) {
            multiply_edge(step, tile, slab->columns - column);
        } else {
            driver->kernel->cpu.multiply_tile(&tile);
        }
        if (is_packed) panel += at->b_panel_bytes;
    }
    if (at->sums_in_result || step->k + step->depth < block->depth) return;
    for (int i = 0; i < tile.rows; i++)
        finish_row(driver, block, sums + i * tile.sums_stride, row + i, slab->first, slab->columns);
}

static void multiply_slab(const BlockStep *step, int first_column) {
    const Operand *b = &step->driver->b;
    const Layout *at = step->at;
    const int width = step->driver->kernel->tile_n;
    Slab slab = {first_column, (int)min(at->slab_columns, step->block->columns - first_column), 0,
                 step->block->b + step->k * b->k_stride + first_column * b->extent_stride};
    if (at->reads_b_in_place) slab.in_place = slab.columns - slab.columns % width;
    if (slab.in_place < slab.columns) {
        driver_note_overflow(step->driver,
                             pack_panels(b, step->block->scratch + at->b, at->b_panel_bytes, width,
                                         slab.source + slab.in_place * b->extent_stride,
                                         slab.columns - slab.in_place, step->depth));
    }
    if (at->flips_a) find_excess(step, slab.columns);
    const int rows = step->block->rows;
    for (int row = 0; row < rows; row += at->strip_rows) {
        multiply_strip(step, &slab, row);
        if (row % ROWS_BETWEEN_CHECKS == ROWS_BETWEEN_CHECKS - at->strip_rows &&
            driver_has_stopped(step->driver, step->block)) {
            return;
        }
    }
    driver_note_work(step->driver, (int64_t)rows * slab.columns * step->depth);
}

static void multiply(Driver *driver, const Block *block) {
    const Layout at = lay_out(driver);
    const int step_depth = driver->kernel->tile_k;
    for (int64_t k = 0; k < block->depth; k += step_depth) {
        BlockStep step = {driver, block, &at, k, .depth = (int)min(step_depth, block->depth - k)};
        step.first.words = (int)ceil_div(step.depth, at.group);
        step.first.adds = k > 0;
        step.first.a_type = driver->a.value_type;
        step.first.b_type = driver->b.value_type;
        prepare_a(&step);
        for (int column = 0; column < block->columns; column += at.slab_columns) {
            if (driver_has_stopped(driver, block)) return;
            multiply_slab(&step, column);
        }
    }
}

const Method BLOCKED = {cut, multiply};
