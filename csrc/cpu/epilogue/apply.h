#pragma once

#include "host/convert.h"
#include "problem/problem.h"

enum { MAX_EPILOGUE_LINE = 512 };

// Finishes `count` sums that lie along `axis` of d, with one rounding. `at` points into each of the
// problem's views from c on, and is NULL where one is not read. Returns whether converting an input
// made a finite value infinite.
bool cpu_finish_line(const Problem *problem, Backend backend, Line sums, char *const at[ROLE_COUNT],
                     int axis, int count);
