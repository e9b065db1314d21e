// A launch predicate. Where the data decides what is to run, the split steps leave flags about each
// operand on the GPU, and later launches read them there. So the host never waits.
#pragma once

#include "base/float_bits.h"
#include "plan/guard.h"
#include "problem/epilogue.h"
#include "problem/formulas/components.h"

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
    // Of a and of b. For floats, the flags of problem/formulas/components.h; for integers, each
    // value's digits are or-ed into its bytes.
    const uint64_t *operand_flags[2];
    Guard guard; // its step's, which must hold too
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

// The operand's components are less than this power of two.
PORTABLE int component_exponent(uint64_t flags) {
    return (64 - LEADING_ZEROS((uint32_t)flags | 1)) * 8 - 127 + bfloat16_shift(flags);
}

// A shift must not take a value, or a sum of 2^22 products, out of float32's range.
PORTABLE bool components_are_sound(const Predicate *predicate) {
    const uint64_t a = *predicate->operand_flags[ROLE_A], b = *predicate->operand_flags[ROLE_B];
    if ((a | b) & FOUND_NOT_FINITE) return false;
    const int of_a = component_exponent(a), of_b = component_exponent(b);
    return !((a | b) & FOUND_TINY) || (of_a < 128 && of_b < 128 && of_a + of_b + 22 < 128);
}

PORTABLE bool predicate_reads_memory(const Predicate *predicate) {
    return predicate->kind != PREDICATE_NONE || predicate->guard.tiles != EVERY_TILE;
}

// If not, the launch must do nothing.
PORTABLE bool predicate_holds(const Predicate *predicate) {
    if (!guard_holds(&predicate->guard)) return false;
    if (predicate->kind == PREDICATE_NONE) return true;
    if (predicate->kind >= PREDICATE_DIAGONAL)
        return predicate->diagonal < diagonals_in_use(predicate);
    return components_are_sound(predicate) == (predicate->kind == PREDICATE_IF_SPLIT);
}
