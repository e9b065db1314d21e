// Integer sums that may wrap on their way to a float result are made a second time, in float64, for
// the finish step to unwrap them by: see problem/formulas/unwrap.h.
#pragma once

#include "plan/plan.h"

// Returns `estimates`, or NULL if the problem needs none. Given the flags of a split into digits,
// its steps run only if the values are large enough. It replaces the problem's a and b.
const PartialSums *plan_estimates(Plan *plan, Problem *problem, const Choice *choice,
                                  const View *operand_flags, PartialSums *estimates);
