// The geometry of a loop nest: which loop walks which axis, and what a chunk holds.
#pragma once

#include "base/integers.h"
#include "plan/plan.h"

enum { MAX_LOOPS = MAX_RANK + 1 };

// What several chunks read is brought to the GPU once, and kept there in the kernel's form.
typedef struct {
    bool is_kept;
    int first_loop; // it holds all that this loop and those inside it walk over
    View view;
} Kept;

// A nest of loops over chunks: the batch axes, then M and N in either order, then K.
typedef struct {
    Problem problem;
    Choice choice;
    Role inner; // a if the loop over M is inside that over N, else b
    // If so, the loop over M is the outer one, chunks are square, and only those on and below the
    // diagonal are multiplied. What is kept of a serves as b too.
    bool is_symmetric;
    int64_t chunk[MAX_LOOPS];
    Kept kept[ROLE_COUNT];
    Retained retained;
    View sums; // where a chunk's sums wait, if K is cut or they are to be finished twice
    // If those may wrap, each chunk is then multiplied again in float64: see
    // problem/formulas/unwrap.h.
    View estimates;
    Choice estimates_choice;
    View heaps; // of a chunk of queries, if a search's points are cut
} LoopNest;

static inline int outer_loop(const LoopNest *nest) { return row_axis(&nest->problem.d); }
static inline int inner_loop(const LoopNest *nest) { return outer_loop(nest) + 1; }
static inline int k_loop(const LoopNest *nest) { return outer_loop(nest) + 2; }

int64_t loop_length(const LoopNest *nest, int loop);
int64_t loop_count(const LoopNest *nest, int loop);
int64_t loop_unit(const LoopNest *nest, int loop); // of its chunks, so that they have whole groups
bool loop_is_cut(const LoopNest *nest, int loop);
double count_all_chunks(const LoopNest *nest);

static inline bool nest_has_estimates(const LoopNest *nest) {
    return loop_is_cut(nest, k_loop(nest)) && problem_may_wrap(&nest->problem);
}

static inline bool nest_has_heaps(const LoopNest *nest) {
    return problem_is_nearest(&nest->problem) && loop_is_cut(nest, inner_loop(nest));
}

// Whether the loop is cut, and its chunks all read the same part of an input.
bool loop_shares(const LoopNest *nest, int loop, Role input);

// A range of each loop.
typedef struct {
    int64_t start[MAX_LOOPS], length[MAX_LOOPS];
} Box;

static inline bool box_has_mirror_image(const Box *box, const LoopNest *nest) {
    return nest->is_symmetric && box->start[inner_loop(nest)] != box->start[outer_loop(nest)];
}

void box_mirror(Box *box, const LoopNest *nest);

// Gives `box` the lengths of the chunk that begins at its starts.
void box_measure(Box *box, const LoopNest *nest);

// Narrows a view that has the axes of `role`. The ranges of the loops before `first_loop` start
// at 0 in it.
void box_narrow_view(const Box *box, const LoopNest *nest, Role role, int first_loop, View *view);

// The product that `box` stands for.
void box_problem(const Box *box, const LoopNest *nest, Problem *problem);

// That of the first chunk, widened to the whole of every loop from `first_loop` on.
void first_box(const LoopNest *nest, int first_loop, Problem *problem);

// Makes a chunk of K add its plain sums to those of the chunks before it.
void accumulate_into(Problem *chunk, const View *sums, bool is_first);

// Makes a chunk of a search's points go on from the heaps of the chunks before it. Only the last
// keeps its outputs.
void continue_from_heaps(Problem *chunk, const View *heaps, int64_t first_point,
                         int64_t all_points);

// As accumulate_into, for the float64 estimates of its integer sums.
void estimate_into(Problem *chunk, const View *estimates, bool is_first);
