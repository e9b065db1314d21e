// How a value becomes a scheme's components. They come side by side in one word, from the least
// significant up.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/float_bits.h"

// What the operand_flags must be for a step to do anything: see gpu/predicate.h. Those of integers
// come last.
typedef enum {
    PREDICATE_NONE,
    PREDICATE_IF_SPLIT,
    PREDICATE_UNLESS_SPLIT,
    PREDICATE_DIAGONAL,
    PREDICATE_IF_WIDE
} PredicateKind;

PORTABLE float without_leading_bfloat16(float x) {
    return x - float_from_bits(float_bits(x) & 0xFFFF0000);
}

// By truncation, so the components have one sign, and no sum of them needs more than 24 digits.
PORTABLE uint64_t three_bfloat16(float x) {
    const float rest = without_leading_bfloat16(x), last = without_leading_bfloat16(rest);
    return (uint64_t)(float_bits(x) >> 16) << 32 | (float_bits(rest) & 0xFFFF0000) |
           float_bits(last) >> 16;
}

// Below 2^-110, a float32's last digit is less than any bfloat16.
PORTABLE bool fits_three_bfloat16(float x) {
    const uint32_t exponent = float_bits(x) >> 23 & 0xFF;
    return x == 0 || (exponent >= 127 - 110 && exponent < 0xFF);
}

// The power of two that brings a line's largest magnitude to between 2^14 and 2^15.
PORTABLE int float16_shift(float largest) { return 127 + 14 - (int)(float_bits(largest) >> 23); }

// Adding 128 to each digit makes them the bytes of a plain number, and flipping its top bit takes
// that off again.
PORTABLE uint64_t digits_of_integer(uint64_t x, int count) {
    const uint64_t HALVES = 0x8080808080808080;
    return ((x + HALVES) ^ HALVES) & UINT64_MAX >> (64 - 8 * count);
}
