#include "cpu/split_k.h"

#include "base/integers.h"
#include "cpu/epilogue/finish_row.h"

enum {
    MOST_SHARES = 64,
    MOST_TOTALS = 1 << 19,
    LEAST_ELEMENTS = 1 << 16, // of the operands, in a share
    COLUMNS_AT_ONCE = 128,
    DEPTH_UNIT = 2048, // whole steps of any method
};

static int64_t sums_in_row(const Driver *driver) { return driver->n * driver->b.parts; }

static int64_t sums_in_matrix(const Driver *driver) {
    return saturating_product(driver->m * driver->a.parts, sums_in_row(driver));
}

static int64_t share_depth(int64_t k, int64_t shares) {
    return round_up(ceil_div(k, shares), DEPTH_UNIT);
}

int split_k_count_shares(const Driver *driver) {
    const Type sum = driver->kernel->sum_type;
    if (driver->k <= DEPTH_UNIT || (sum != TYPE_F32 && sum != TYPE_F64) ||
        driver_must_keep_order(driver))
        return 1;
    const int64_t batch = problem_batch(driver->problem);
    const int64_t with_room =
        min(MOST_SHARES / batch, MOST_TOTALS / batch / sums_in_matrix(driver));
    const int64_t shares =
        min(with_room, driver->k / max(LEAST_ELEMENTS / (driver->m + driver->n), DEPTH_UNIT));
    return shares > 1 ? (int)shares : 1;
}

int64_t split_k_bytes(const Driver *driver) {
    if (driver->shares == 1) return 0;
    return problem_batch(driver->problem) * driver->shares * sums_in_matrix(driver) * TOTAL_BYTES;
}

int64_t split_k_narrow(const Driver *driver, Block *block, char *totals, int64_t matrix,
                       int64_t share) {
    const int64_t depth = share_depth(driver->k, driver->shares),
                  first = min(share * depth, driver->k);
    if (first == driver->k) return 0;
    block->first_k = first;
    block->a += first * driver->a.k_stride;
    block->b += first * driver->b.k_stride;
    block->totals_pitch = sums_in_row(driver) * TOTAL_BYTES;
    block->totals = totals +
                    (matrix * driver->shares + share) * sums_in_matrix(driver) * TOTAL_BYTES +
                    block->first_row * driver->a.parts * block->totals_pitch +
                    block->first_column * driver->b.parts * TOTAL_BYTES;
    return min(depth, driver->k - first);
}

// `row` and `column` count real numbers.
static double add_shares(const Driver *driver, const double *totals, int64_t row, int64_t column) {
    const int parts = driver->a.parts;
    const bool is_mirrored = driver->mirrors && column / parts < row / parts;
    totals += is_mirrored ? column * sums_in_row(driver) + row : row * sums_in_row(driver) + column;
    double total = 0;
    for (int64_t share = 0; share < driver->shares; share++)
        total += totals[share * sums_in_matrix(driver)];
    return total;
}

static void finish_columns(Driver *driver, const Block *block, const double *totals, int row,
                           int first, int count) {
    union {
        float f32[2 * COLUMNS_AT_ONCE];
        double f64[2 * COLUMNS_AT_ONCE];
    } sums[2];
    for (int part = 0; part < driver->a.parts; part++) {
        for (int i = 0; i < count * driver->b.parts; i++) {
            const double total = add_shares(driver, totals, row * driver->a.parts + part,
                                            first * driver->b.parts + i);
            if (driver->sum_type == TYPE_F32) sums[part].f32[i] = (float)total;
            if (driver->sum_type == TYPE_F64) sums[part].f64[i] = total;
        }
    }
    finish_row(driver, block, (Sums){(char *)sums, sizeof *sums}, row, first, count);
}

void split_k_finish(Driver *driver, const char *totals) {
    for (int64_t matrix = 0; matrix < problem_batch(driver->problem); matrix++) {
        Block block = driver_block_at(driver, matrix, 0, 0);
        block.is_last_slice = true;
        const double *own =
            (const double *)totals + matrix * driver->shares * sums_in_matrix(driver);
        for (int row = 0; row < driver->m; row++) {
            for (int first = 0; first < driver->n; first += COLUMNS_AT_ONCE)
                finish_columns(driver, &block, own, row, first,
                               (int)min(COLUMNS_AT_ONCE, driver->n - first));
        }
    }
}
