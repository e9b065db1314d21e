// How a value becomes the components that it is split into. They come side by side in one word,
// from the least significant up.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/float_bits.h"
#include "base/types.h"

// A complex product is a real one, if the parts of a's elements alternate along K, and those of b's
// along N. Where both are complex, each element of b becomes (real, imaginary; -imaginary, real).
typedef struct {
    int line_bits, k_bits; // 1 if that axis is twice as long as the operand's
} RealForm;

// `origin` is a matrix of float32, or of complex64 if its form doubles an axis.
PORTABLE float real_form_at(RealForm form, const char *origin, int64_t line, int64_t line_stride,
                            int64_t k, int64_t k_stride) {
    const int of_line = (int)line & form.line_bits, of_k = (int)k & form.k_bits;
    const char *element =
        origin + (line >> form.line_bits) * line_stride + (k >> form.k_bits) * k_stride;
    const float part = ((const float *)element)[of_line ^ of_k];
    return form.line_bits && of_k && !of_line ? -part : part;
}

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

// What a split notes about an operand's floats. These are or-ed together.
#define FOUND_TINY (UINT64_C(1) << 32) // below 2^-110, its last digit is less than any bfloat16
#define FOUND_NOT_FINITE (UINT64_C(1) << 33) // the lower bits each stand for eight exponents

PORTABLE uint64_t operand_flags_of(float x) {
    const uint32_t exponent = float_bits(x) >> 23 & 0xFF;
    return (exponent == 0xFF ? FOUND_NOT_FINITE : 0) |
           (x != 0 && exponent < 127 - 110 ? FOUND_TINY : 0) | 1U << exponent / 8;
}

// An operand with a tiny value is split again, times this power of two. No component is then
// subnormal.
enum { TINY_SHIFT = 23 };

PORTABLE int bfloat16_shift(uint64_t flags) { return flags & FOUND_TINY ? TINY_SHIFT : 0; }

// The power of two that brings a line's largest magnitude to between 2^14 and 2^15.
PORTABLE int float16_shift(float largest) { return 127 + 14 - (int)(float_bits(largest) >> 23); }

// Adding 128 to each digit makes them the bytes of a plain number, and flipping its top bit takes
// that off again.
PORTABLE uint64_t digits_of_integer(uint64_t x, int count) {
    const uint64_t HALVES = 0x8080808080808080;
    return ((x + HALVES) ^ HALVES) & UINT64_MAX >> (64 - 8 * count);
}
