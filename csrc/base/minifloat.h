// The floats that C lacks, to and from float32. Selects stand in for branches, so that loops over
// these functions vectorize, and no step makes a float32 subnormal, which some processors flush.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/float_bits.h"

typedef struct {
    int exponent_bits;
    int fraction_bits;
    uint32_t overflow; // the first code that is not finite: infinity, or NaN where there is none
    uint32_t nan;
} Minifloat;

static const Minifloat FLOAT16 = {5, 10, 0x7C00, 0x7E00};
static const Minifloat BFLOAT16 = {8, 7, 0x7F80, 0x7FC0};
static const Minifloat TF32 = {8, 10, 0x3FC00, 0x3FE00};
static const Minifloat FLOAT8_E4M3 = {4, 3, 0x7F, 0x7F};
static const Minifloat FLOAT8_E5M2 = {5, 2, 0x7C, 0x7E};

enum { FLOAT32_FRACTION_BITS = 23, FLOAT32_BIAS = 127, FLOAT32_INFINITY = 0x7F800000 };

// The one NaN that a GPU's float32 arithmetic makes.
static inline float with_gpus_nan(float value) {
    return value == value ? value : float_from_bits(INT32_MAX);
}

static inline uint32_t minifloat_sign_bit(Minifloat format) {
    return 1U << (format.exponent_bits + format.fraction_bits);
}

// What must be added to the format's exponent field, once in place, to make it float32's.
static inline uint32_t minifloat_rebias(Minifloat format) {
    return (uint32_t)(FLOAT32_BIAS + 1 - (1 << (format.exponent_bits - 1)))
           << FLOAT32_FRACTION_BITS;
}

// The power of two whose last float32 digit is worth the format's smallest subnormal. Adding it
// makes the hardware do a subnormal's shifting and rounding.
static inline uint32_t minifloat_subnormal_anchor(Minifloat format) {
    return minifloat_rebias(format) +
           ((uint32_t)(1 + FLOAT32_FRACTION_BITS - format.fraction_bits) << FLOAT32_FRACTION_BITS);
}

static inline float minifloat_decode(Minifloat format, uint32_t code) {
    const uint32_t size = code & (minifloat_sign_bit(format) - 1);
    const uint32_t aligned = size << (FLOAT32_FRACTION_BITS - format.fraction_bits);
    const uint32_t anchor = minifloat_subnormal_anchor(format);
    const float subnormal = float_from_bits(anchor + size) - float_from_bits(anchor);
    const bool is_subnormal = minifloat_rebias(format) && size >> format.fraction_bits == 0;

    uint32_t bits = is_subnormal ? float_bits(subnormal) : aligned + minifloat_rebias(format);
    bits = size >= format.overflow ? aligned | FLOAT32_INFINITY : bits;
    return float_from_bits(bits | (code & minifloat_sign_bit(format) ? 1U << 31 : 0));
}

// Rounds to nearest, ties to even. A NaN keeps the top of its payload.
static inline uint32_t minifloat_encode(Minifloat format, float value) {
    const int dropped = FLOAT32_FRACTION_BITS - format.fraction_bits;
    const uint32_t size = float_bits(value) & INT32_MAX;
    const uint32_t rounding = (1U << (dropped - 1)) - 1 + (size >> dropped & 1);
    const uint32_t normal = (size - minifloat_rebias(format) + rounding) >> dropped;
    const uint32_t anchor = minifloat_subnormal_anchor(format);
    const uint32_t subnormal = float_bits(float_from_bits(size) + float_from_bits(anchor)) - anchor;
    const bool is_subnormal =
        minifloat_rebias(format) && size < minifloat_rebias(format) + (1U << FLOAT32_FRACTION_BITS);

    uint32_t code = is_subnormal ? subnormal : normal;
    code = code > format.overflow ? format.overflow : code;
    code = size > FLOAT32_INFINITY
               ? format.nan | (size >> dropped & (minifloat_sign_bit(format) - 1))
               : code;
    return code | (float_bits(value) >> 31 ? minifloat_sign_bit(format) : 0);
}

// Returns whether a finite value became infinite or NaN.
static inline bool minifloat_encode_all(Minifloat format, void *restrict to,
                                        const float *restrict from, int64_t count) {
    unsigned overflowed = 0;
    for (int64_t i = 0; i < count; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): see convert.c
        const uint32_t code = minifloat_encode(format, from[i]);
        const bool was_finite = (float_bits(from[i]) & INT32_MAX) < FLOAT32_INFINITY;
        overflowed |= was_finite && (code & ~minifloat_sign_bit(format)) >= format.overflow;
        if (minifloat_sign_bit(format) > UINT16_MAX) { // stored as the float32 of the same value
            ((uint32_t *)to)[i] = code << (FLOAT32_FRACTION_BITS - format.fraction_bits);
        } else if (minifloat_sign_bit(format) > UINT8_MAX) {
            ((uint16_t *)to)[i] = (uint16_t)code;
        } else {
            ((uint8_t *)to)[i] = (uint8_t)code;
        }
    }
    return overflowed;
}
