// A small result of a long K has too few blocks for the threads, so they share K out as well. Each
// share has totals of its own, which are added in order at the end.
#pragma once

#include "cpu/driver.h"

// By the shape alone. 1 if K is not split.
int split_k_count_shares(const Driver *driver);

// Of the totals of all shares, which must start as zeros.
int64_t split_k_bytes(const Driver *driver);

// Points a block at one share of K and at its totals, and returns the share's length.
int64_t split_k_narrow(const Driver *driver, Block *block, char *totals, int64_t matrix,
                       int64_t share);

void split_k_finish(Driver *driver, const char *totals);
