// Where the data decides what is to run, the split steps leave their findings on the GPU, and later
// launches read them there. So the host never waits.
#pragma once

#include "problem/formulas/components.h"
#include "problem/problem.h"

#ifdef __CUDACC__
#define LEADING_ZEROS __clzll
#else
#define LEADING_ZEROS __builtin_clzll
#endif

typedef struct {
    GateKind kind;
    // The launch runs if this diagonal is in use. With GATE_DIAGONAL it multiplies that one, and
    // its K holds a's slices from `first_slice` on.
    int diagonal, first_slice, slice_depth;
    // Of a and of b. For floats, nonzero if a value cannot be split; for integers, each value's
    // slices are or-ed into its bytes.
    const uint64_t *findings[2];
} Gate;

typedef struct {
    int first, count;
} SliceRange;

PORTABLE int slices_in_use(const Gate *gate, Role operand) {
    return 8 - LEADING_ZEROS(*gate->findings[operand] | 1) / 8;
}

PORTABLE int diagonals_in_use(const Gate *gate) {
    return slices_in_use(gate, ROLE_A) + slices_in_use(gate, ROLE_B) - 1;
}

// The slices of a diagonal's K where neither operand is all zeros.
PORTABLE SliceRange gate_slices(const Gate *gate) {
    const int after_zeros = gate->diagonal + 1 - slices_in_use(gate, ROLE_B),
              of_a = slices_in_use(gate, ROLE_A);
    const int first = after_zeros > 0 ? after_zeros : 0,
              end = gate->diagonal < of_a ? gate->diagonal + 1 : of_a;
    const SliceRange range = {first - gate->first_slice, end - first};
    return range;
}

// If not, the launch must do nothing.
PORTABLE bool gate_is_open(const Gate *gate) {
    if (gate->kind == GATE_NONE) return true;
    if (gate->kind >= GATE_DIAGONAL) return gate->diagonal < diagonals_in_use(gate);
    const bool is_split = (*gate->findings[ROLE_A] | *gate->findings[ROLE_B]) == 0;
    return is_split == (gate->kind == GATE_IF_SPLIT);
}
