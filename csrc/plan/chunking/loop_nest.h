// The geometry of a sweep: which loop walks which axis, and what a tile holds.
#pragma once

#include "base/integers.h"
#include "plan/chunking/chunking.h"

static inline int outer_loop(const Sweep *sweep) { return row_axis(&sweep->problem.d); }
static inline int inner_loop(const Sweep *sweep) { return outer_loop(sweep) + 1; }
static inline int k_loop(const Sweep *sweep) { return outer_loop(sweep) + 2; }

int64_t loop_length(const Sweep *sweep, int loop);
int64_t loop_count(const Sweep *sweep, int loop);
bool loop_is_cut(const Sweep *sweep, int loop);
double count_all_tiles(const Sweep *sweep);

static inline bool sweep_has_estimates(const Sweep *sweep) {
    return loop_is_cut(sweep, k_loop(sweep)) && problem_may_wrap(&sweep->problem);
}

// Whether the loop is cut, and its tiles all read the same part of an input.
bool loop_shares(const Sweep *sweep, int loop, Role input);

// A range of each loop.
typedef struct {
    int64_t start[MAX_LOOPS], length[MAX_LOOPS];
} Box;

// Gives `box` the lengths of the tile that begins at its starts.
void box_measure(Box *box, const Sweep *sweep);

// Narrows a view that has the axes of `role`. The ranges of the loops before `first_loop` start
// at 0 in it.
void box_narrow_view(const Box *box, const Sweep *sweep, Role role, int first_loop, View *view);

// The product that `box` stands for.
void box_problem(const Box *box, const Sweep *sweep, Problem *problem);

// Makes a tile of K add its plain sums to those of the tiles before it.
void accumulate_into(Problem *tile, const View *sums, bool is_first);

// The same, for the float64 estimates of its integer sums.
void estimate_into(Problem *tile, const View *estimates, bool is_first);
