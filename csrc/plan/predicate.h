// A launch predicate. Where the data decides what is to run, the split steps leave flags about each
// operand on the GPU, and later launches read them there. So the host never waits.
#pragma once

#include "base/float_bits.h"
#include "problem/epilogue.h"

#ifdef __CUDACC__
#define LEADING_ZEROS __clzll
#else
#define LEADING_ZEROS __builtin_clzll
#endif

// Those about integers come last.
typedef enum {
    PREDICATE_NONE,
    PREDICATE_IF_SPLIT,
    PREDICATE_UNLESS_SPLIT,
    PREDICATE_DIAGONAL,
    PREDICATE_IF_WIDE,
} PredicateKind;

typedef struct {
    PredicateKind kind;
    // The launch runs if this diagonal is in use. With PREDICATE_DIAGONAL it multiplies that one,
    // and its K holds a's digits from `first_digit` on.
    int diagonal, first_digit, digit_depth;
    // Of a and of b. For floats, nonzero if a value cannot be split; for integers, each value's
    // digits are or-ed into its bytes.
    const uint64_t *operand_flags[2];
} Predicate;

typedef struct {
    int first, count;
} DigitRange;

PORTABLE int digits_in_use(const Predicate *predicate, Role operand) {
    return 8 - LEADING_ZEROS(*predicate->operand_flags[operand] | 1) / 8;
}

PORTABLE int diagonals_in_use(const Predicate *predicate) {
    return digits_in_use(predicate, ROLE_A) + digits_in_use(predicate, ROLE_B) - 1;
}

// The digits of a diagonal's K where neither operand is all zeros.
PORTABLE DigitRange predicate_digits(const Predicate *predicate) {
    const int after_zeros = predicate->diagonal + 1 - digits_in_use(predicate, ROLE_B),
              of_a = digits_in_use(predicate, ROLE_A);
    const int first = after_zeros > 0 ? after_zeros : 0,
              end = predicate->diagonal < of_a ? predicate->diagonal + 1 : of_a;
    const DigitRange range = {first - predicate->first_digit, end - first};
    return range;
}

// If not, the launch must do nothing.
PORTABLE bool predicate_holds(const Predicate *predicate) {
    if (predicate->kind == PREDICATE_NONE) return true;
    if (predicate->kind >= PREDICATE_DIAGONAL)
        return predicate->diagonal < diagonals_in_use(predicate);
    const bool is_split =
        (*predicate->operand_flags[ROLE_A] | *predicate->operand_flags[ROLE_B]) == 0;
    return is_split == (predicate->kind == PREDICATE_IF_SPLIT);
}
