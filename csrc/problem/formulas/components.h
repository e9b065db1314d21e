// How a value becomes the components that it is split into. They come side by side in one word,
// from the least significant up.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/float_bits.h"
#include "base/types.h"

// How many of these a float32 is split into.
#define FLOAT_COMPONENTS(type) ((type) == TYPE_BF16 ? 3 : 2)

// How many pairs of digits count towards such a sum, over its whole range.
#define DIGIT_PAIRS(sum) ((sum) == TYPE_I32 ? 10 : 36)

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
