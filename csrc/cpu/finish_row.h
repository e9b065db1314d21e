// From a block's sums to the result.
#pragma once

#include "cpu/driver.h"

// Takes `count` sums of one row of the block, and with the last slice runs the epilogue on them.
void finish_row(Driver *driver, const Block *block, char *sums, int row, int first_column,
                int count);
