#pragma once

#include "cpu/driver.h"
#include "host/convert.h"

// Turns `count` integer sums of one row of the block, at most MAX_EPILOGUE_LINE, into floats of the
// epilogue's type, in place. It returns those.
Line unwrap_sums(Driver *driver, const Block *block, Line sums, int row, int first_column,
                 int count);
