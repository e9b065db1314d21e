// What an algorithm derives from an operand. Chunks that share the operand share that too.
#pragma once

#include "plan/plan.h"

// Adds the move that makes made[0] out of `from`, and returns it; or NULL, if an earlier plan has
// left it there. `made` ends with NULL. Its views are all that has been reserved since the
// workspace had `start` bytes, and may be moved to the retained part of it.
Step *plan_derive(Plan *plan, StepKind kind, const Problem *problem, Role operand, const View *from,
                  View *const made[], int64_t start);

// Gives a derived view the batch of `model`, where it has only one matrix for many.
void spread_over_batch(View *view, const View *model);
