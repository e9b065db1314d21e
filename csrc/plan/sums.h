// The steps that multiply, and the way of their sums to the result.
#pragma once

#include "plan/plan.h"
#include "select/workload.h"

// Whether the kernel can apply the problem's epilogue itself.
bool can_fuse(const Problem *problem, const Choice *choice);

// In cycles: what it costs if it cannot, as far as that depends on the choice.
double finish_cost(const Choice *choice, const Workload *work);

// Room for `copies` times the choice's slices, for each matrix of the problem.
void plan_reserve_sums(Plan *plan, const Problem *problem, const Choice *choice, Type type,
                       int copies, PartialSums *sums);

// The operands are in the kernel's form. It writes plain sums to `sums`, or if that is NULL,
// applies the epilogue.
Step *plan_add_multiply(Plan *plan, const Problem *problem, const Choice *choice, const View *sums);

// `estimates` may be NULL.
Step *plan_add_finish(Plan *plan, const Problem *problem, const PartialSums *sums,
                      const PartialSums *estimates);
