// The steps that multiply, and the way of their sums to the result.
#pragma once

#include "plan/plan.h"

// Whether the kernel can apply the problem's epilogue itself.
bool can_fuse(const Problem *problem, const Choice *choice);

// As a kernel writes them.
Type type_of_sums(const Problem *problem, const Kernel *kernel);

// Room for `copies` times the choice's slices, for each matrix of the problem.
void plan_reserve_sums(Plan *plan, const Problem *problem, const Choice *choice, Type type,
                       int copies, PartialSums *sums);

// The operands are in the kernel's form. It writes plain sums to `sums`, or if that is NULL,
// applies the epilogue.
Step *plan_add_multiply(Plan *plan, const Problem *problem, const Choice *choice, const View *sums);

// Adds nothing unless it must. `view` is where the multiply steps wrote.
void plan_add_mirror(Plan *plan, const Problem *problem, const Choice *choice, const View *view,
                     int64_t slices);

// `estimates` may be NULL.
Step *plan_add_finish(Plan *plan, const Problem *problem, const PartialSums *sums,
                      const PartialSums *estimates);
