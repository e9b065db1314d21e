// What the methods of multiplying share. Each cuts the result into blocks, and one thread takes a
// block through K, or through a share of K that the shape alone sets. So scratch memory does not
// grow with the operands, and the thread count changes no bit.
//
// Kernels know only real numbers. A row of a complex a is two rows to them, and a column of a
// complex b two columns, so an element of the result has up to four sums, which finish_row
// combines.
#pragma once

#include <stdatomic.h>

#include "cpu/pack.h"

typedef struct {
    const Kernel *kernel;
    const Problem *problem;
    Run *run;
    Operand a, b;
    // If so, `a` is the problem's b.T and `b` its a.T, so rows here are the result's columns.
    bool is_swapped;
    int64_t m, n, k;
    int64_t slice_depth; // the most of K that a method sums at once
    Type sum_type;       // as stored between steps of K
    bool may_wrap;
    int shares; // of K, for different threads
    int block_m, block_n;
    int block_matrices, run_axis; // a block may take a run of matrices, along this batch axis
    bool mirrors;                 // the sums above the diagonal stand for those below it too
    atomic_bool stopped, overflowed;
    atomic_uint_fast64_t multiply_adds; // done so far
    double earlier_multiply_adds;       // of the run's other parts
} Driver;

// The axis of c and d that the driver's rows, or else its columns, are counted along.
static inline int result_axis(const Driver *driver, bool of_rows) {
    const View *d = &driver->problem->d;
    return of_rows != driver->is_swapped ? row_axis(d) : column_axis(d);
}

static inline int64_t offset_in_result(const Driver *driver, const View *view, int64_t row,
                                       int64_t column) {
    return row * view->strides[result_axis(driver, true)] +
           column * view->strides[result_axis(driver, false)];
}

enum { TOTAL_BYTES = 8 };

typedef struct {
    int64_t first_row, first_column;
    int rows, columns, matrices;
    int64_t first_k, depth; // of the slice of K that is being summed, where a and b point
    // If K has several slices or shares, the sums are added up here in float64 or int64.
    char *totals;
    int64_t totals_pitch;
    bool is_last_slice;           // so the totals are whole
    char *a, *b, *at[ROLE_COUNT]; // the first element of each operand, and of each view
    char *scratch;
    int seat;
} Block;

void driver_swap_operands(Driver *driver);

// Takes the next digit off a mixed-radix number.
static inline int64_t take_digit(int64_t *number, int64_t radix) {
    if (radix == 1) return 0;
    const int64_t digit = *number % radix;
    *number /= radix;
    return digit;
}

int64_t driver_count_runs(const Driver *driver);

// The block that starts there. `run` counts the runs of matrices in C order.
Block driver_block_at(const Driver *driver, int64_t run, int64_t row, int64_t column);

static inline bool driver_has_totals(const Driver *driver) {
    return driver->shares > 1 || driver->k > driver->slice_depth;
}

// If so, only the micro-kernel's order of addition will do.
static inline bool driver_must_keep_order(const Driver *driver) {
    return (driver->problem->is_reproducible && type_is_float(driver->sum_type)) ||
           driver->kernel->backend == BACKEND_EMULATED;
}

// Of an element of the result, once its sums are combined.
static inline Type driver_element_type(const Driver *driver) {
    return driver->a.parts * driver->b.parts > 1 ? type_complex(driver->sum_type)
                                                 : driver->sum_type;
}

// Whether those elements, in dense rows, are the result as it must be.
bool driver_needs_no_epilogue(const Driver *driver);

// For the calling thread: reports progress, and learns whether to stop.
void driver_check_in(Driver *driver);

// To be asked often. If so, the block is abandoned.
bool driver_has_stopped(Driver *driver, const Block *block);

// Small steps are left out, so that the threads do not fight over the count.
static inline void driver_note_work(Driver *driver, int64_t multiply_adds) {
    if (multiply_adds >= 1 << 14)
        driver->multiply_adds += multiply_adds * driver->a.parts * driver->b.parts;
}

static inline void driver_note_overflow(Driver *driver, bool overflowed) {
    if (overflowed) driver->overflowed = true;
}
