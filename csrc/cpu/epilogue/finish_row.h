// From a block's sums to the result.
#pragma once

#include "cpu/driver.h"
#include "host/convert.h"

// The sums of one row of the result, which are two rows if a is complex.
typedef struct {
    char *start;
    int64_t pitch;
} Sums;

// Takes `count` columns of one row of the block, and with the last slice runs the epilogue on them.
// Where the driver mirrors, that leaves the elements in the first row of `sums`.
void finish_row(Driver *driver, const Block *block, Sums sums, int row, int first_column,
                int count);

// Runs the epilogue on elements that lie along `axis` of d. `position` is the first one's, from
// the block's start.
typedef struct {
    int64_t matrix, row, column;
} Position;

void finish_elements(Driver *driver, const Block *block, Line elements, Position position, int axis,
                     int64_t count);
