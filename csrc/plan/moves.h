// The steps that carry an array from anywhere to anywhere. `subject` is its name.
#pragma once

#include "plan/plan.h"

// One step, of a kind up to STEP_SPLIT. A STEP_COPY between the host and a GPU becomes a transfer.
Step *plan_add_move(Plan *plan, StepKind kind, const char *subject, const View *to,
                    const View *from);

// Adds a copy of `from` into the workspace, in the same order, and returns that copy. Broadcast
// axes stay broadcast.
View plan_add_staging_copy(Plan *plan, const char *subject, const View *from, int device,
                           Type type);

// As many steps as it takes. The views have one shape and are on at most one GPU. They may overlap.
void plan_add_copy(Plan *plan, const char *subject, const View *to, const View *from);

// Each is one step, on the device that all the views are on. They are not empty.
void plan_add_quantize(Plan *plan, const char *subject, const QuantizedView *to, const View *from);
void plan_add_dequantize(Plan *plan, const char *subject, const View *to,
                         const QuantizedView *from);

// Begins a plan of only a copy.
void plan_begin_copy(Plan *plan, const View *to, const View *from);
