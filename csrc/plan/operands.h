// Brings a product's inputs to the GPU, and into the form that a kernel reads. Each function
// replaces a view of the problem with the copy that it adds.
#pragma once

#include "plan/moves.h"

static inline int k_axis_of(const View *view, Role operand) {
    return operand == ROLE_A ? column_axis(view) : row_axis(view);
}

static inline int mn_axis_of(const View *view, Role operand) {
    return operand == ROLE_A ? row_axis(view) : column_axis(view);
}

// Its strides stay those of whole elements.
static inline void lengthen_to_real_form(View *view, Role operand, RealForm form) {
    view->type = type_part(view->type);
    view->shape[mn_axis_of(view, operand)] <<= form.line_bits;
    view->shape[k_axis_of(view, operand)] <<= form.k_bits;
}

// What an input's values are rounded to on their way to the GPU.
Type value_type_of(const Problem *problem, Role input);

// The types of c and d that a kernel's own epilogue reads and writes.
bool is_fusable(Type type, Type epilogue);

// Whether a copy to `input_type` must go through one of `value_type`.
bool must_round_first(const View *view, Type value_type, Type input_type);

// Where all of a's rows, or all of b's columns, are the same memory, one is enough: the finish step
// spreads its sums over the result. But it cannot where they meet other experts, or another weight.
bool must_repeat_lines(const Problem *problem, Role operand);

// The operand's own, if the kernel takes that for this product. A gate has the weight's.
Major operand_major(const Problem *problem, const Kernel *kernel, Role operand);

// Lays out and reserves a view whose lines along `inner` are contiguous and aligned.
void plan_reserve_aligned(Plan *plan, View *view, int device, int inner, bool is_uploaded);

// These leave an input on the GPU, in any strides: in its value type, or widened from that.
void plan_bring_input(Plan *plan, Problem *problem, Role input);
void plan_bring_operand(Plan *plan, Problem *problem, Role operand, Type type);

// Rounds the caller's a, and adds its scales to the epilogue.
void plan_scale_x(Plan *plan, Problem *problem);

// Always makes an aligned copy, and returns the step that does.
Step *plan_repack_operand(Plan *plan, Problem *problem, Role operand, Type type, Major major);

// Leaves it K-major and aligned for the kernel, in a type that is its own or its value type.
void plan_align_operand(Plan *plan, Problem *problem, const Kernel *kernel, Role operand,
                        Type type);

// Leaves it in the form that the kernel reads.
void plan_pack_operand(Plan *plan, Problem *problem, const Kernel *kernel, Role operand);
