// The parts of a GPU product's plan, for the planners of products and of schemes. Each replaces
// views of the plan's problem with the copies that it adds.
#pragma once

#include "plan/plan.h"

static inline int k_axis_of(const View *view, Role operand) {
    return operand == ROLE_A ? column_axis(view) : row_axis(view);
}

static inline int mn_axis_of(const View *view, Role operand) {
    return k_axis_of(view, ROLE_B - operand);
}

// What an input's values are rounded to on their way to the GPU.
Type value_type_of(const Problem *problem, Role input);

// The types of c and d that a kernel's own epilogue reads and writes.
bool is_fusable(Type type, Type epilogue);

// Whether a copy to `input_type` must go through one of `value_type`.
bool must_round_first(const View *view, Type value_type, Type input_type);

// The operand's own, if the kernel takes that.
Major best_major(const Kernel *kernel, const View *view, Role operand);

// Lays out and reserves a view whose lines along `inner` are contiguous and aligned.
void plan_reserve_aligned(Plan *plan, View *view, int device, int inner, bool is_uploaded);

// These leave an input on the GPU, in any strides: in its value type, or widened from that.
void plan_bring_input(Plan *plan, Role input);
void plan_bring_operand(Plan *plan, Role operand, Type type);

// Replaces a view of an operand with an aligned copy, and returns the step that makes it.
Step *plan_pack_view(Plan *plan, View *view, Role operand, Type type, Major major);

// These leave operands in the form that the plan's kernel reads.
Major plan_pack_operand(Plan *plan, Role operand);
void plan_pack_operands(Plan *plan);

// Where the kernel is to write: d itself if the plan is fused, or else `slices` for each matrix.
void plan_reserve_sums(Plan *plan, View *sums, Type type, int64_t slices);

// Does nothing if the plan is fused.
void plan_finish_sums(Plan *plan, View *sums);
