// What the two ways of multiplying share. Each cuts the result into blocks, and one thread takes a
// block through the whole of K. So scratch memory does not grow with the operands, and the thread
// count changes no bit.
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
    int block_m, block_n;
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
    int rows, columns;
    int64_t depth; // of the slice of K that is being summed, where a and b point
    // If K has several slices, their sums are added up here in float64 or int64, block_n to a row.
    char *totals;
    bool is_last_slice;
    char *a, *b, *at[ROLE_COUNT]; // the first element of each operand, and of the views from c on
    char *scratch;
    int seat;
} Block;

typedef struct {
    // Sets the driver's block sizes, and returns the scratch bytes that one thread needs.
    int64_t (*cut)(Driver *driver, int threads);
    void (*multiply)(Driver *driver, const Block *block);
} Method;

extern const Method BLOCKED, THIN;

// Whether THIN can take the product, once its few rows are a's.
bool thin_can_multiply(const Driver *driver);

static inline bool driver_cuts_k(const Driver *driver) { return driver->k > driver->slice_depth; }

// To be asked often. If so, the block is abandoned.
bool driver_has_stopped(Driver *driver, const Block *block);

// Small steps are left out, so that the threads do not fight over the count.
static inline void driver_note_work(Driver *driver, int64_t multiply_adds) {
    if (multiply_adds >= 1 << 14) driver->multiply_adds += multiply_adds;
}

static inline void driver_note_overflow(Driver *driver, bool overflowed) {
    if (overflowed) driver->overflowed = true;
}
