// How floats become a quantized array's values, and back. Weights and x, on the host and on a GPU,
// all go through these, and so get the same bits.
#pragma once

#include <float.h>
#include <math.h>

#include "base/float_bits.h"
#include "base/types.h"

#ifdef __CUDACC__
#define ENCODE_E4M3(value) __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3)
#else
#include "base/minifloat.h"
#define ENCODE_E4M3(value) minifloat_encode(FLOAT8_E4M3, value)
#endif

// As integers, magnitudes keep their order, and a NaN is the largest. So do scales.
PORTABLE int32_t magnitude_bits(float value) { return (int32_t)(float_bits(value) & INT32_MAX); }

// It maps a group's largest magnitude to the type's. If that is not finite it is NaN, and so is all
// that is made of the group.
PORTABLE float quantization_scale(int32_t largest_bits, Type type) {
    const float largest = float_from_bits(largest_bits);
    const float limit = type == TYPE_I4 ? 7.0F : type == TYPE_I8 ? 127.0F : 448.0F;
    return largest <= FLT_MAX ? fmaxf(largest / limit, FLT_MIN) : float_from_bits(INT32_MAX);
}

// To nearest, ties to even. An int4 has its sign in the spare bits.
PORTABLE uint8_t quantized_byte(float value, float scale, Type type) {
    const float ROUNDER = 0x1.8p23F; // adding it leaves the nearest integer in the low bits
    const float quotient = value / scale;
    return (uint8_t)(type == TYPE_E4M3 ? ENCODE_E4M3(quotient) : float_bits(quotient + ROUNDER));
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
