// Schemes make a wide type's product out of narrow ones. Two split the operands into components,
// which lie one after another along a lengthened K, and have their kernel multiply pairs of them.
#pragma once

#include "plan/plan.h"

// Each adds all steps from the operands, which are on the GPU, to the plan's d.
void plan_split_floats(Plan *plan);
void plan_split_integers(Plan *plan);

// Turns the plan's complex problem, whose views are where they are needed, into a real one.
// `products` gets the shape of the result, and points to the products of both real parts.
void plan_take_parts(Plan *plan, View *products);

// Adds the steps of the plan's estimate, if its integer sums need one. They precede the finish.
void plan_estimate(Plan *plan);

// For the first two: adds the step that splits an operand, by the block and counts of the plan's
// components.
void plan_components(Plan *plan, Role operand);
