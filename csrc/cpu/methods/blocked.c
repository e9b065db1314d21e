// The general method. For each step of K, a thread packs its block's rows of a, and then b a slab
// at a time. A slab stays in the level 2 cache while each strip of a, in level 1, is taken across
// it.
#include <math.h>

#include "base/integers.h"
#include "cpu/epilogue/finish_row.h"
#include "cpu/methods/methods.h"

enum {
    MOST_ROWS = 1024,
    MOST_COLUMNS = 2048, // packing then takes a few hundredths of the time
    SMALLEST_BLOCK = 48,
    SLAB_ROW_BYTES = 1024,
    LEVEL_1_BYTES = 32 << 10,
    ROWS_BETWEEN_CHECKS = 96, // whole strips, which take the slowest kernel some milliseconds
    SHORTEST_MIRRORED_K = 64, // below it, to sum an element is as quick as to fetch it
    MIRRORED_ROWS = 128,      // at a time, so that their sums stay in the level 1 cache
};

_Static_assert(MOST_ROWS + TILE_ROWS <= MAX_PACKED_EXTENT,
               "a block of whole tiles must fit the line buffers");

// Where a block's pieces lie in its scratch memory, and which need none.
typedef struct {
    int a_word, b_word, group;
    int strip_rows, tile_columns, slab_columns; // in elements, real or complex
    bool reads_a_in_place, reads_b_in_place, sums_in_result, keeps_every_row, flips_a;
    int64_t a_row_pitch, a_strip_bytes, b_panel_bytes, sums_pitch;
    int64_t b, excess, edge, sums, end; // a comes first
} Layout;

static bool takes(Driver *driver) {
    // A tile is wide, so a few columns are better as its rows. That has the large operand packed,
    // which does not repay where it could be read in place and fills half a tile or so.
    const Operand *large = &driver->a;
    const bool is_well_as_it_is =
        driver->n >= driver->m || driver->n > MOST_THIN_ROWS ||
        driver->m <= driver->kernel->tile_n ||
        (driver->n > MOST_THIN_ROWS / 2 && type_size(large->packed_type) >= 4 &&
         operand_is_native(large, large->packed_type));
    if (!is_well_as_it_is) driver_swap_operands(driver);
    // The mirror reads the sums where they were made, so they must stay there as they are.
    const bool keeps_sums = type_is_float(driver->sum_type) || !driver_has_totals(driver);
    driver->mirrors = driver->k >= SHORTEST_MIRRORED_K && driver->n > driver->kernel->tile_n &&
                      keeps_sums && !driver->may_wrap && problem_is_symmetric(driver->problem);
    return true;
}

static Layout lay_out(const Driver *driver) {
    const Kernel *kernel = driver->kernel;
    const Operand *a = &driver->a, *b = &driver->b;
    Layout at = {word_bytes(a->packed_type), word_bytes(b->packed_type),
                 .group = kernel->tile_k / STEP_WORDS};
    at.strip_rows = kernel->tile_m / a->parts;
    at.tile_columns = kernel->tile_n / b->parts;
    const int64_t words = min(ceil_div(driver->k, at.group), STEP_WORDS);
    at.slab_columns = (int)min(SLAB_ROW_BYTES / at.b_word, driver->block_n);
    // Packing repays only where the copy is read several times, or lets a strided operand stay in
    // cache.
    const bool a_is_compact =
        magnitude(a->k_stride) == at.a_word || words * magnitude(a->k_stride) <= LEVEL_1_BYTES;
    at.reads_a_in_place = at.group == 1 && operand_is_native(a, a->packed_type) && a_is_compact &&
                          driver->block_n <= at.slab_columns;
    at.reads_b_in_place = at.group == 1 && operand_is_native(b, b->packed_type) &&
                          b->extent_stride == at.b_word &&
                          words * magnitude(b->k_stride) <= LEVEL_1_BYTES;
    at.sums_in_result = a->parts == 1 && !driver->mirrors && driver_needs_no_epilogue(driver);
    // VNNI multiplies unsigned by signed, so of two alike, a is moved by 128 into the other's
    // range.
    at.flips_a = at.group == 4 && a->packed_type == b->packed_type;

    at.a_row_pitch = (words + PANEL_SLACK) * at.a_word;
    at.a_strip_bytes = at.strip_rows * at.a_row_pitch;
    at.b_panel_bytes = at.tile_columns * (words + PANEL_SLACK) * at.b_word;
    at.sums_pitch = (int64_t)driver->block_n * at.b_word + CACHE_LINE;
    at.b = round_up(at.reads_a_in_place ? 0 : driver->block_m * at.a_row_pitch, CACHE_LINE);
    at.excess =
        at.b + (at.reads_b_in_place ? 1 : at.slab_columns / at.tile_columns) * at.b_panel_bytes;
    at.edge = at.excess + (at.flips_a ? at.slab_columns * at.b_word : 0);
    at.sums = at.edge + (int64_t)kernel->tile_m * at.tile_columns * at.b_word;
    // Sums of a single step are finished a strip at a time.
    at.keeps_every_row = at.sums_in_result || driver->k > kernel->tile_k || driver->mirrors;
    const int64_t kept_rows = at.keeps_every_row ? driver->block_m : at.strip_rows;
    at.end = at.sums + (at.sums_in_result ? 0 : kept_rows * a->parts * at.sums_pitch);
    return at;
}

static int share(int64_t length, int64_t pieces, int unit) {
    return (int)round_up(ceil_div(length, pieces), unit);
}

// In whole blocks. Those of a triangle differ in size, so some threads end about half a one early.
static double rounds_of_triangle(const Driver *driver, int64_t blocks, int rows, int columns,
                                 int threads) {
    const bool are_alike = rows >= driver->m && columns >= driver->n;
    return are_alike ? (double)ceil_div(blocks, threads) / 2 : (double)blocks / 2 / threads + 0.5;
}

// Large blocks pack the least, but the threads should end together.
static int64_t cut(Driver *driver, int threads) {
    const double PACKING = 12; // an element, in multiply-adds
    const int a_parts = driver->a.parts, b_parts = driver->b.parts,
              width = driver->kernel->tile_n / b_parts;
    int64_t down = ceil_div(driver->m, MOST_ROWS / a_parts),
            across = ceil_div(driver->n, MOST_COLUMNS / b_parts);
    double best = INFINITY;
    for (int64_t blocks = 0; blocks < INT64_C(4) * threads;) {
        const int rows = share(driver->m, down, driver->kernel->tile_m / a_parts),
                  columns = share(driver->n, across, width);
        blocks = problem_batch(driver->problem) * driver->shares * down * across;
        const double cost =
            (driver->mirrors ? rounds_of_triangle(driver, blocks, rows, columns, threads)
                             : (double)ceil_div(blocks, threads)) *
            ((double)rows * columns + PACKING * (rows + columns));
        if (cost < best) {
            best = cost;
            driver->block_m = rows;
            driver->block_n = columns;
        }
        const bool can_narrow = columns > max(SMALLEST_BLOCK, width);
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
    int packed_rows; // by earlier slabs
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
    tile->a_part_stride = a->parts > 1 ? at->a_word / 2 : 0;
    if (at->reads_a_in_place) {
        tile->a = step->a_source;
        tile->a_row_stride = a->extent_stride;
        tile->a_word_stride = a->k_stride;
        step->strip_stride = at->strip_rows * a->extent_stride;
        return;
    }
    step->packs_strips = operand_runs_along_k(a);
    tile->a = packed;
    tile->a_row_stride = step->packs_strips ? at->a_row_pitch : at->a_word;
    tile->a_word_stride = step->packs_strips ? at->a_word : at->strip_rows * at->a_word;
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

static Upcoming next_strip(const BlockStep *step, int row) {
    const Operand *a = &step->driver->a;
    const int rows = step->at->strip_rows, next = row + rows;
    if (next >= step->block->rows) return (Upcoming){0};
    if (step->at->reads_a_in_place || (step->packs_strips && next >= step->packed_rows)) {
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
                      .b_word_stride = (int64_t)kernel->tile_n * at->b_word,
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

// Kernels may write whole rows of a tile, so one at the result's edge goes through scratch memory.
static void multiply_edge(const BlockStep *step, MicroTile tile, int columns) {
    const Kernel *kernel = step->driver->kernel;
    char *result = tile.sums;
    const int64_t pitch = tile.sums_stride, bytes = (int64_t)columns * step->at->b_word;
    tile.sums = step->block->scratch + step->at->edge;
    tile.sums_stride = (int64_t)step->at->tile_columns * step->at->b_word;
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

// Of the slab's columns, how many lie left of the diagonal in that row of the block, and so come
// from the mirror.
static int mirrored_columns(const BlockStep *step, const Slab *slab, int row) {
    const int64_t left = step->block->first_row + row - step->block->first_column - slab->first;
    return step->driver->mirrors ? (int)min(max(left, 0), slab->columns) : 0;
}

static bool is_last_step(const BlockStep *step) {
    return step->k + step->depth == step->block->depth;
}

static void multiply_strip(const BlockStep *step, const Slab *slab, int row) {
    Driver *driver = step->driver;
    const Block *block = step->block;
    const Layout *at = step->at;
    const int width = at->tile_columns, rows = (int)min(at->strip_rows, block->rows - row);
    MicroTile tile = step->first;
    tile.a += row / at->strip_rows * step->strip_stride;
    tile.rows = rows * driver->a.parts;
    tile.sums_stride =
        at->sums_in_result ? driver->problem->d.strides[result_axis(driver, true)] : at->sums_pitch;
    const int64_t kept_row = at->keeps_every_row ? row : 0,
                  pitch = driver->a.parts * tile.sums_stride;
    char *sums = (at->sums_in_result ? block->at[ROLE_D] : block->scratch + at->sums) +
                 kept_row * pitch + (int64_t)slab->first * at->b_word;

    if (step->packs_strips && row >= step->packed_rows) pack_strip(step, row, rows);
    Upcoming next = next_strip(step, row);
    for (int column = mirrored_columns(step, slab, row) / width * width; column < slab->columns;
         column += width) {
        const int64_t offset = (int64_t)column * at->b_word;
        const bool is_packed = column >= slab->in_place;
        tile.b = is_packed ? block->scratch + at->b +
                                 (column - slab->in_place) / width * at->b_panel_bytes
                           : slab->source + offset;
        tile.b_word_stride = is_packed ? (int64_t)width * at->b_word : driver->b.k_stride;
        tile.excess = at->flips_a ? block->scratch + at->excess + offset : NULL;
        tile.sums = sums + offset;
        tile.spare_columns = (int)max(column + width - slab->columns, 0) * driver->b.parts;
        fetch_some(&next, (int64_t)width * at->b_word);
        if (at->sums_in_result && tile.spare_columns > 0) {
            multiply_edge(step, tile, slab->columns - column);
        } else {
            driver->kernel->cpu.multiply_tile(&tile);
        }
    }
    for (int i = 0; i < rows && !at->sums_in_result && is_last_step(step); i++) {
        const int skipped = mirrored_columns(step, slab, row + i);
        finish_row(driver, block,
                   (Sums){sums + i * pitch + (int64_t)skipped * at->b_word, tile.sums_stride},
                   row + i, slab->first + skipped, slab->columns - skipped);
    }
}

// Each column of the slab's sums above the diagonal is a row of the result below it.
static void finish_mirror(const BlockStep *step, const Slab *slab) {
    Driver *driver = step->driver;
    const Block *block = step->block;
    const int64_t pitch = driver->a.parts * step->at->sums_pitch,
                  shift = block->first_column - block->first_row;
    for (int first = 0; first < block->rows; first += MIRRORED_ROWS) {
        for (int64_t column = slab->first; column < slab->first + slab->columns; column++) {
            const int64_t count = min(min(column + shift, block->rows) - first, MIRRORED_ROWS);
            const Line sums = {block->scratch + step->at->sums + first * pitch +
                                   column * step->at->b_word,
                               pitch, driver_element_type(driver), false};
            finish_elements(driver, block, sums, (Position){0, column + shift, first - shift},
                            result_axis(driver, false), count);
        }
    }
}

static void multiply_slab(BlockStep *step, int first_column) {
    const Block *block = step->block;
    const Operand *b = &step->driver->b;
    const Layout *at = step->at;
    const int width = at->tile_columns;
    Slab slab = {first_column, (int)min(at->slab_columns, block->columns - first_column), 0,
                 block->b + step->k * b->k_stride + first_column * b->extent_stride};
    if (mirrored_columns(step, &slab, 0) == slab.columns) return;
    if (at->reads_b_in_place) slab.in_place = slab.columns - slab.columns % width;
    if (slab.in_place < slab.columns) {
        driver_note_overflow(step->driver,
                             pack_panels(b, block->scratch + at->b, at->b_panel_bytes, width,
                                         slab.source + slab.in_place * b->extent_stride,
                                         slab.columns - slab.in_place, step->depth));
    }
    if (at->flips_a) find_excess(step, slab.columns);
    int row = 0;
    for (; row < block->rows && mirrored_columns(step, &slab, row) < slab.columns;
         row += at->strip_rows) {
        multiply_strip(step, &slab, row);
        if (row % ROWS_BETWEEN_CHECKS == ROWS_BETWEEN_CHECKS - at->strip_rows &&
            driver_has_stopped(step->driver, block)) {
            return;
        }
    }
    step->packed_rows = row;
    if (step->driver->mirrors && block->is_last_slice && is_last_step(step))
        finish_mirror(step, &slab);
    driver_note_work(step->driver, min(row, block->rows) * slab.columns * step->depth);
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

const Method BLOCKED = {takes, cut, multiply};
