// The method for a few rows by a quantized weight, which is read once, as it is stored.
#include "cpu/epilogue/finish_row.h"
#include "cpu/methods/methods.h"

enum {
    MOST_ROWS = 24, // with more, it repays to pack the weight
    BLOCK_COLUMNS = 64,
    STEP_UNITS = 128, // so that no strand is longer than the other methods'
    STEP_DEPTH = STEP_UNITS * GROUP_UNIT,
};

typedef struct {
    float scales[STEP_UNITS];
    int32_t zeros[STEP_UNITS];
    char values[STEP_DEPTH];
    float sums[BLOCK_COLUMNS][MOST_ROWS], of_row[BLOCK_COLUMNS];
    _Alignas(CACHE_LINE) float x[];
} Scratch;

static bool takes(Driver *driver) {
    return driver->kernel->cpu.multiply_weight && problem_has_regular_weight(driver->problem) &&
           driver->m <= MOST_ROWS && !driver_must_keep_order(driver);
}

// Rows that lay a power of two apart would fight for the same few lines of the cache.
static int64_t x_pitch(const Driver *driver) {
    return round_up(min(driver->k, STEP_DEPTH), GROUP_UNIT) + CACHE_LINE / (int64_t)sizeof(float);
}

static int64_t cut(Driver *driver, int threads) {
    (void)threads;
    driver->block_m = (int)driver->m;
    driver->block_n = BLOCK_COLUMNS;
    return (int64_t)(sizeof(Scratch) + driver->m * x_pitch(driver) * sizeof(float));
}

static void multiply_column(const Driver *driver, WeightDots dots, Scratch *scratch, int64_t output,
                            int64_t k, int64_t depth) {
    const QuantizedLine line = weight_line(driver->problem, output);
    const int64_t each = line.format.depth, first = k / each,
                  groups = (k + depth - 1) / each + 1 - first;
    dots.units_of_first_group = (int)min((each - k % each) / GROUP_UNIT, STEP_UNITS);
    dots.units_of_group = (int)min(each / GROUP_UNIT, STEP_UNITS);
    if (line.scales.data)
        convert_line(dense_line(scratch->scales, TYPE_F32), line_from(line.scales, first), TYPE_F32,
                     groups);
    if (line.zeros.data) {
        convert_line(dense_line(scratch->zeros, TYPE_I32), line_from(line.zeros, first), TYPE_I32,
                     groups);
        dots.zeros = scratch->zeros;
    }
    const Line values = line_from(line.values, stored_bytes(dots.type, k));
    const int64_t bytes = stored_bytes(dots.type, depth),
                  padded = stored_bytes(dots.type, (int64_t)dots.units * GROUP_UNIT);
    dots.values = values.data;
    if (values.stride != 1 || bytes < padded) {
        convert_line(dense_line(scratch->values, values.type), values, values.type, bytes);
        memset(scratch->values + bytes, 0, padded - bytes);
        dots.values = scratch->values;
    }
    driver->kernel->cpu.multiply_weight(&dots);
}

static void multiply(Driver *driver, const Block *block) {
    Scratch *scratch = (Scratch *)block->scratch;
    WeightDots dots = {scratch->x, x_pitch(driver), .type = driver->problem->format.type,
                       .scales = scratch->scales, .rows = block->rows};
    memset(scratch->sums, 0, sizeof scratch->sums);
    scratch->scales[0] = 1; // if the epilogue has them
    for (int64_t k = 0; k < block->depth; k += STEP_DEPTH) {
        if (driver_has_stopped(driver, block)) return;
        const int depth = (int)min(STEP_DEPTH, block->depth - k);
        dots.units = (int)ceil_div(depth, GROUP_UNIT);
        driver_note_overflow(
            driver, pack_rows(&driver->a, (char *)scratch->x, dots.x_pitch * (int64_t)sizeof(float),
                              block->a + k * driver->a.k_stride, block->rows, depth));
        for (int64_t row = 0; row < block->rows; row++)
            memset(scratch->x + row * dots.x_pitch + depth, 0,
                   (dots.units * GROUP_UNIT - depth) * sizeof(float));
        for (int column = 0; column < block->columns; column++) {
            dots.sums = scratch->sums[column];
            multiply_column(driver, dots, scratch, block->first_column + column, block->first_k + k,
                            depth);
        }
        driver_note_work(driver, (int64_t)block->rows * block->columns * depth);
    }
    for (int row = 0; row < block->rows; row++) {
        for (int column = 0; column < block->columns; column++)
            scratch->of_row[column] = scratch->sums[column][row];
        finish_row(driver, block, (Sums){(char *)scratch->of_row, 0}, row, 0, block->columns);
    }
}

const Method WEIGHT_ONLY_DOTS = {takes, cut, multiply};
