// The method for a long dot product. The kernel for small matrices takes a piece of K at a time,
// and the pieces are added in float64.
#include "base/integers.h"
#include "cpu/epilogue/finish_row.h"
#include "cpu/methods/methods.h"

enum { PIECE = LONGEST_SMALL_DOT, PIECES_BETWEEN_CHECKS = 64 };

static bool takes(Driver *driver) {
    return driver->kernel->cpu.multiply_small && driver->m == 1 && driver->n == 1 &&
           driver->k > PIECE && driver->a.parts == driver->b.parts &&
           !driver_must_keep_order(driver) && !driver->problem->groups;
}

static int64_t piece_bytes(const Driver *driver) {
    return (int64_t)PIECE * type_size(driver_element_type(driver));
}

static int64_t cut(Driver *driver, int threads) {
    (void)threads; // only shares of K and the batch can keep them busy
    driver->block_m = driver->block_n = 1;
    return 2 * piece_bytes(driver);
}

// Returns `from`, or else `room` with a dense copy.
static char *dense_piece(Driver *driver, const Operand *operand, char *from, int depth,
                         char *room) {
    const Type type = operand->packed_type;
    if (operand->k_stride == type_size(type) && operand_is_native(operand, type)) return from;
    driver_note_overflow(driver, pack_rows(operand, room, 0, from, 1, depth));
    return room;
}

static void multiply(Driver *driver, const Block *block) {
    const Operand *a = &driver->a, *b = &driver->b;
    const bool is_double = driver->sum_type == TYPE_F64;
    // As finish_row takes them: the first row is the whole sum, so the second is zero.
    union {
        float f32[2];
        double f64[2];
    } sums[2] = {{.f64 = {0}}, {.f64 = {0}}};
    double totals[2] = {0};
    SmallBatch piece = {
        .sums = (char *)sums, .matrices = 1, .is_complex = a->parts > 1, .are_dots = true};
    for (int64_t k = 0; k < block->depth; k += PIECE) {
        if (k / PIECE % PIECES_BETWEEN_CHECKS == 0 && driver_has_stopped(driver, block)) return;
        piece.depth = (int)min(PIECE, block->depth - k);
        piece.a = dense_piece(driver, a, block->a + k * a->k_stride, piece.depth, block->scratch);
        piece.b = dense_piece(driver, b, block->b + k * b->k_stride, piece.depth,
                              block->scratch + piece_bytes(driver));
        driver->kernel->cpu.multiply_small(&piece);
        for (int part = 0; part < 2; part++)
            totals[part] += is_double ? sums->f64[part] : sums->f32[part];
    }
    driver_note_work(driver, block->depth);
    convert_line(dense_line(sums, driver->sum_type), dense_line(totals, TYPE_F64), driver->sum_type,
                 2);
    finish_row(driver, block, (Sums){(char *)sums, sizeof *sums}, 0, 0, 1);
}

const Method DOT = {takes, cut, multiply};
