#pragma once

#include "core/convert.h"
#include "core/problem.h"

enum { MAX_EPILOGUE_LINE = 512 };

// Writes alpha * sums + beta * c to `count` elements of a line of d along `axis`, rounded once. `c`
// and `d` point into the problem's views. Returns whether converting c made a finite value
// infinite.
bool cpu_finish_line(const Problem *problem, Line sums, char *c, char *d, int axis, int count);
