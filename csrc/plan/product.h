// Plans a product, or part of a product that is cut into chunks. Each adds to a plan that is begun.
#pragma once

#include "plan/plan.h"

void plan_product(Plan *plan, const Problem *problem, const Choice *given);

// Only the epilogue, for sums that are on the GPU already. `estimates` may be NULL.
void plan_finish(Plan *plan, const Problem *problem, const PartialSums *sums,
                 const PartialSums *estimates);

// Reserves room for an input in the form that its algorithm reads. False if it has that form
// already.
bool plan_reserve_staged(Plan *plan, const Problem *problem, const Choice *choice, Role input,
                         View *staged);

// Brings part of an input to its place in what plan_reserve_staged laid out.
void plan_load(Plan *plan, const Problem *problem, Role input, const View *to, const View *from);
