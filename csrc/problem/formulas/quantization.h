// How floats become a quantized array's values, and back. Weights and x, on the host and on a GPU,
// all go through these, and so get the same bits.
#pragma once

#include <float.h>
#include <math.h>

#include "base/float_bits.h"
#include "base/types.h"

// As integers, magnitudes keep their order, and a NaN is the largest. So do scales.
PORTABLE int32_t magnitude_bits(float value) { return (int32_t)(float_bits(value) & INT32_MAX); }

// It maps a group's largest magnitude to the type's. If that is not finite it is NaN, and so is all
// that is made of the group.
PORTABLE float quantization_scale(int32_t largest_bits, Type type) {
    const float largest = float_from_bits(largest_bits);
    const float limit = type == TYPE_I4 ? 7.0F : type == TYPE_I8 ? 127.0F : 448.0F;
    const float highest = 0x1.FFFFF8p127F; // or a scale that is rounded up could give back infinity
    return largest <= FLT_MAX ? fmaxf(fminf(largest, highest) / limit, FLT_MIN)
                              : float_from_bits(INT32_MAX);
}

// A value is divided by its scale, and that float32 is rounded to nearest, ties to even. This does
// the second for integers. An int4 has its sign in the spare bits.
PORTABLE uint8_t nearest_byte(float quotient) {
    const float ROUNDER = 0x1.8p23F; // adding it leaves the nearest integer in the low bits
    return (uint8_t)float_bits(quotient + ROUNDER);
}

PORTABLE float dequantized(float value, float zero, float scale) { return (value - zero) * scale; }

// Of a row of int4, each 32 values take four 32-bit words, and the last are filled up with zeros.
// Word c has what lane c of a quad gives the tensor cores, so one mask takes out a pair:
//   value 8 i + 2 c + j is bits 4 i + 16 j of word c, and the three after it.
// Pickles and state_dicts hold this order, so it must never change.
enum { INT4_BLOCK = 32, INT4_BLOCK_WORDS = 4, INT4_BLOCK_BYTES = 16 };

PORTABLE int int4_word(int index) { return index % 8 / 2; }
PORTABLE int int4_shift(int index) { return index / 8 * 4 + index % 2 * 16; }

PORTABLE int int4_at(const uint32_t words[INT4_BLOCK_WORDS], int index) {
    return (int32_t)(words[int4_word(index)] << (28 - int4_shift(index))) >> 28;
}

PORTABLE void put_int4(uint32_t words[INT4_BLOCK_WORDS], int index, uint8_t byte) {
    words[int4_word(index)] |= (byte & 0xFU) << int4_shift(index);
}
