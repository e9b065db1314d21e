// The method for a short K and a result that would fill a tile badly: batches of small matrices, a
// tall one by a small one, and a small one by a wide one. A block is a run of matrices, which the
// kernel reads where they lie if it can.
#include "base/integers.h"
#include "cpu/epilogue/finish_row.h"
#include "cpu/kernels/tile.h"
#include "cpu/methods/methods.h"

enum {
    WIDEST_ROW_BYTES = 192, // of a result that is not better in whole tiles
    SHORTEST_DOT = 16,      // that repays adding up strands
    SHORTEST_THIN_K = 64,
    SHORT_COMPLEX_K = 128,
    SHORT_SIDE = 128, // of a result that does not repay packing and padding
    ROWS_TO_REPAY_STAGING = 16 * TILE_ROWS,
    BLOCK_BYTES = 64 << 10,
    SLAB_BYTES = 16 << 10, // of b, which every strip of a is taken across
};

static int64_t element_bytes(const Driver *driver) {
    return type_size(driver_element_type(driver));
}

static bool are_dots(const Driver *driver) {
    return driver->m == 1 && driver->n == 1 && driver->k >= SHORTEST_DOT &&
           !driver_must_keep_order(driver);
}

static bool reads_a_in_place(const Driver *driver) {
    const Operand *a = &driver->a;
    return operand_is_native(a, a->packed_type) &&
           (!are_dots(driver) || a->k_stride == element_bytes(driver));
}

static bool reads_b_in_place(const Driver *driver) {
    const Operand *b = &driver->b;
    const bool is_dense = are_dots(driver)
                              ? b->k_stride == element_bytes(driver)
                              : driver->n == 1 || b->extent_stride == element_bytes(driver);
    // Rows that are far apart may share a few sets of the cache, and each strip reads them again.
    const bool stays_in_cache =
        driver->m <= MOST_THIN_ROWS || driver->k * magnitude(b->k_stride) <= BLOCK_BYTES;
    return is_dense && stays_in_cache && operand_is_native(b, b->packed_type);
}

// Strands keep more sums in flight than a few rows have, but take time to add up. They round
// differently, so this must not tell m from n, which the result's layout may swap.
static bool is_better_thin(const Driver *driver) {
    const int64_t shortest = min(driver->m, driver->n), longest = max(driver->m, driver->n);
    return driver->k >= SHORTEST_THIN_K && shortest <= MOST_THIN_ROWS && longest > MOST_THIN_ROWS &&
           (shortest <= 2 || longest * element_bytes(driver) > WIDEST_ROW_BYTES);
}

// The blocked method gives the same bits, so here the layout may decide.
static bool is_better_blocked(const Driver *driver) {
    const int64_t size = element_bytes(driver), longest = max(driver->m, driver->n);
    if (driver->n * size <= WIDEST_ROW_BYTES || driver->m <= MOST_THIN_ROWS) return false;
    // The kernel combines a complex product's sums in its registers, which tells if K is short.
    // A mirror, which only the blocked method has, makes up for that sooner.
    const int short_k = SHORT_COMPLEX_K / (problem_is_symmetric(driver->problem) ? 2 : 1);
    if (driver->a.parts > 1 && driver->k <= short_k) return false;
    // Staging is slower than packing, for all but a few elements.
    const bool stages_little = driver->k * longest * size <= SLAB_BYTES ||
                               (reads_a_in_place(driver) && reads_b_in_place(driver));
    return longest > SHORT_SIDE || !stages_little;
}

static bool takes(Driver *driver) {
    if (!driver->kernel->cpu.multiply_small || driver->k == 0 ||
        driver->a.parts != driver->b.parts || driver->problem->groups)
        return false;
    if (are_dots(driver)) return driver->k <= LONGEST_SMALL_DOT;
    return driver->k <= STEP_WORDS && !is_better_thin(driver) && !is_better_blocked(driver);
}

static int longest_batch_axis(const Problem *p) {
    int longest = 0;
    for (int axis = 1; axis < problem_batch_axes(p); axis++) {
        if (p->d.shape[axis] >= p->d.shape[longest]) longest = axis;
    }
    return longest;
}

static int64_t cut(Driver *driver, int threads) {
    (void)threads; // blocks are small anyway
    const Problem *p = driver->problem;
    const int64_t size = element_bytes(driver), k = driver->k;
    const int64_t columns = min(driver->n, round_up(SLAB_BYTES / (k * size), CACHE_LINE));
    const int64_t rows =
        min(driver->m, round_up(BLOCK_BYTES / ((k + columns) * size), ROWS_TO_REPAY_STAGING));
    const int64_t all = (rows * k + k * columns + rows * columns) * size;
    driver->block_m = (int)rows;
    driver->block_n = (int)columns;
    if (problem_batch_axes(p) > 0) {
        driver->run_axis = longest_batch_axis(p);
        driver->block_matrices = (int)min(ceil_div(BLOCK_BYTES, all), p->d.shape[driver->run_axis]);
    }
    return driver->block_matrices * all;
}

// Matrices, their rows and their columns.
enum { BOX_AXES = 3 };

typedef struct {
    int64_t shape[BOX_AXES], strides[BOX_AXES];
} Box;

static Box dense_box(int64_t matrices, int64_t rows, int64_t columns, int64_t size) {
    return (Box){{matrices, rows, columns}, {rows * columns * size, columns * size, size}};
}

// A call for each line costs as much as some tens of elements, so lines must be long.
static int axis_of_lines(const Box *box, const int64_t strides[BOX_AXES]) {
    const int64_t LONG_ENOUGH = 32;
    if (box->shape[2] >= LONG_ENOUGH && strides[2] == box->strides[2]) return 2;
    const int longer = box->shape[2] >= box->shape[1] ? 2 : 1;
    return box->shape[longer] >= box->shape[0] ? longer : 0;
}

static int64_t offset_in(const int64_t strides[BOX_AXES], const int64_t index[BOX_AXES]) {
    return index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2];
}

// Moves on to the next line along `axis`, or returns false.
static bool next_line(int64_t index[BOX_AXES], const Box *box, int axis) {
    for (int other = BOX_AXES - 1; other >= 0; other--) {
        if (other == axis) continue;
        if (++index[other] < box->shape[other]) return true;
        index[other] = 0;
    }
    return false;
}

// For elements that only have to be put in order.
static void gather(char *to, const char *from, const Box *source, int64_t size) {
#define GATHER(SIZE)                                                                               \
    for (int64_t row = 0; row < source->shape[1] && size == (SIZE); row++) {                       \
        const char *at = from + row * source->strides[1];                                          \
        PRAGMA(GCC unroll 4)                                                                       \
        for (int64_t i = 0; i < columns; i++, to += (SIZE), at += stride) memcpy(to, at, SIZE);    \
    }
    const int64_t columns = source->shape[2], stride = source->strides[2];
    for (int64_t left = source->shape[0]; left > 0; left--, from += source->strides[0]) {
        GATHER(4)
        GATHER(8)
        GATHER(16)
    }
#undef GATHER
}

static void convert(Driver *driver, const Operand *operand, char *to, char *from,
                    const Box *source) {
    Box box =
        dense_box(source->shape[0], source->shape[1], source->shape[2], element_bytes(driver));
    for (int axis = 1; axis >= 0; axis--) {
        if (box.shape[axis] > 1 && source->strides[axis] != box.shape[2] * source->strides[2])
            break;
        box.shape[2] *= box.shape[axis];
        box.shape[axis] = 1;
    }
    const int axis = axis_of_lines(&box, source->strides);
    int64_t index[BOX_AXES] = {0};
    do {
        const Line target = {to + offset_in(box.strides, index), box.strides[axis],
                             operand->packed_type, false};
        const Line line = {from + offset_in(source->strides, index), source->strides[axis],
                           operand->view->type, operand->view->swapped};
        driver_note_overflow(driver,
                             convert_line(target, line, operand->value_type, box.shape[axis]));
    } while (next_line(index, &box, axis));
}

// Converts the operand's box at `from` into a dense one at `to`, which it returns.
static Box stage(Driver *driver, const Operand *operand, char *to, char *from, Box source) {
    const bool is_shared = source.strides[0] == 0;
    const int64_t *shape = source.shape, size = element_bytes(driver);
    if (is_shared) source.shape[0] = 1;
    if (operand_is_native(operand, operand->packed_type)) {
        gather(to, from, &source, size);
    } else {
        convert(driver, operand, to, from, &source);
    }
    Box staged = dense_box(shape[0], shape[1], shape[2], size);
    if (is_shared) staged.strides[0] = 0;
    return staged;
}

static void finish(Driver *driver, const Block *block, char *sums, const Box *box) {
    const int axes[] = {driver->run_axis, result_axis(driver, true), result_axis(driver, false)};
    const int axis = axis_of_lines(box, box->strides);
    int64_t index[BOX_AXES] = {0};
    do {
        const Line line = {sums + offset_in(box->strides, index), box->strides[axis],
                           driver_element_type(driver), false};
        finish_elements(driver, block, line, (Position){index[0], index[1], index[2]}, axes[axis],
                        box->shape[axis]);
    } while (next_line(index, box, axis));
}

static int64_t matrix_stride(const Driver *driver, const Block *block, const View *view) {
    return block->matrices > 1 ? view->strides[driver->run_axis] : 0;
}

static void multiply(Driver *driver, const Block *block) {
    const Operand *a = &driver->a, *b = &driver->b;
    const View *d = &driver->problem->d;
    const int64_t matrices = block->matrices, rows = block->rows, columns = block->columns,
                  k = block->depth, size = element_bytes(driver);
    Box of_a = {{matrices, rows, k},
                {matrix_stride(driver, block, a->view), a->extent_stride, a->k_stride}};
    Box of_b = {{matrices, k, columns},
                {matrix_stride(driver, block, b->view), b->k_stride, b->extent_stride}};
    Box of_sums = dense_box(matrices, rows, columns, size);
    char *from_a = block->a, *from_b = block->b, *sums = block->scratch;
    if (!reads_a_in_place(driver)) {
        from_a = block->scratch + matrices * rows * columns * size;
        of_a = stage(driver, a, from_a, block->a, of_a);
    }
    if (!reads_b_in_place(driver)) {
        from_b = block->scratch + matrices * rows * (columns + k) * size;
        of_b = stage(driver, b, from_b, block->b, of_b);
    }
    const bool sums_in_result = driver_needs_no_epilogue(driver);
    if (sums_in_result) {
        sums = block->at[ROLE_D];
        of_sums.strides[0] = matrix_stride(driver, block, d);
        of_sums.strides[1] = d->strides[result_axis(driver, true)];
    }
    driver->kernel->cpu.multiply_small(&(SmallBatch){
        from_a, from_b, sums, of_a.strides[0], of_a.strides[1], of_a.strides[2], of_b.strides[0],
        of_b.strides[1], of_sums.strides[0], of_sums.strides[1], block->matrices, block->rows,
        block->columns, (int)k, .is_complex = a->parts > 1, .are_dots = are_dots(driver)});
    if (!sums_in_result) finish(driver, block, sums, &of_sums);
    driver_note_work(driver, matrices * rows * columns * k);
}

const Method SMALL = {takes, cut, multiply};
