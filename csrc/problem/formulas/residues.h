// The arithmetic of products from residues, for the host and the GPU alike. A line of an operand,
// which is a row of a or a column of b, is scaled to integers. Their products are taken modulo
// several bytes, one plane for each, and joined by the Chinese remainder theorem.
#pragma once

#include <math.h>

#include "base/float_bits.h"
#include "base/integers.h"
#include "base/types.h"

// A complex modulus has a root r of -1, and two planes: real + r imaginary, and real - r imaginary.
#define RESIDUE_PLANES(type) ((type) == TYPE_F32 ? 7 : (type) == TYPE_C128 ? 30 : 14)

// Of 16 bits, which hold the product of the moduli.
#define RESIDUE_LIMBS(type) ((type) == TYPE_F32 || (type) == TYPE_C64 ? 4 : 7)

enum { MOST_PLANES = 30, MOST_LIMBS = 7 };

// Lines are padded with zeros to a multiple of this, and sampled in pieces of it.
enum { RESIDUE_STEP = 128 };

// Those of a list have no common factor.
INTEGER_FUNCTION uint32_t modulus_of(bool is_complex, int plane) {
    const uint16_t REAL[] = {256, 253, 251, 249, 247, 245, 241, 239, 233, 229, 227, 223, 211, 199};
    const uint16_t COMPLEX[] = {241, 233, 229, 221, 205, 197, 193, 181,
                                173, 157, 149, 137, 113, 109, 101};
    return is_complex ? COMPLEX[plane / 2] : REAL[plane];
}

// Takes a residue with no division. The bytes of an integer, times the residues of the powers of
// 256, add up to a small number of the same residue.
typedef struct {
    uint32_t powers[2][2]; // for each word of the real and the imaginary part
    uint32_t start;        // makes that number the bits of a float32, from 2^23 up
    uint32_t modulus;
    float reciprocal;
} Reducer;

// For real + root * imaginary, where each part has so many words, and its sign bit flipped.
INTEGER_FUNCTION Reducer reducer_for(uint32_t modulus, uint32_t root, int words) {
    Reducer reducer = {{{0, 0}, {0, 0}}, 0, modulus, 1.0F / (float)modulus};
    const uint32_t BITS_OF_2_TO_THE_23 = 0x4B000000;
    uint32_t power = 1, flipped = 0;
    for (int byte = 0; byte < 4 * words; byte++, power = power * 256 % modulus) {
        reducer.powers[0][byte / 4] |= power << byte % 4 * 8;
        reducer.powers[1][byte / 4] |= power * root % modulus << byte % 4 * 8;
        flipped = 128 * power * (1 + root);
    }
    reducer.start = BITS_OF_2_TO_THE_23 + modulus - ((1U << 23) + flipped) % modulus;
    return reducer;
}

PORTABLE uint32_t add_byte_products(uint32_t sum, uint32_t x, uint32_t y) {
#ifdef __CUDACC__
    return __dp4a(x, y, sum);
#else
    for (; x; x >>= 8, y >>= 8) sum += (x & 0xFF) * (y & 0xFF);
    return sum;
#endif
}

// Only its lowest byte counts, as an int8. The quotient may be the second nearest at a tie, which
// a byte has room for, since no modulus is 255.
PORTABLE uint32_t residue_of(const Reducer *reducer, uint32_t sum) {
    const float quotient = fmaf(float_from_bits(sum), reducer->reciprocal, 0x1.8p23F);
    return sum - float_bits(quotient) * reducer->modulus;
}

PORTABLE uint32_t residue_of_int32(const Reducer *reducer, uint32_t x) {
    return residue_of(reducer,
                      add_byte_products(reducer->start, x ^ 1U << 31, reducer->powers[0][0]));
}

// In a plane of the result, the columns of each group are so ordered that 16 neighbouring bytes
// are one lane's accumulators, and a word's four columns lie 16 apart.
enum { COLUMN_GROUP = 64, COLUMNS_APART = 16 };

PORTABLE int64_t place_of_column(int64_t column) {
    const int own = (int)(column % COLUMN_GROUP);
    return column - own + (own / 2 % 4 * 16 + own / 8 % 2 * 8 + own % 2 * 4 + own / COLUMNS_APART);
}

// What follows from a type's moduli, whose product is P. Limbs are signed, from the least up.
typedef struct {
    Reducer reducers[MOST_PLANES]; // of an operand
    // Each part of a sum is that of its residues times these, modulo P. Two planes share a word.
    uint32_t weights[2][MOST_LIMBS][MOST_PLANES / 2];
    int32_t product[MOST_LIMBS]; // modulo what the limbs hold
    float per_top_limb;          // its value over P
    double largest_square;       // of a scaled line's norm, so that no sum nears P / 2
} ResidueBasis;

// Takes the nearest multiple of P off a weighted sum of residues, which leaves the sum itself.
PORTABLE void reduce_limbs(const ResidueBasis *basis, int32_t limbs[], int count) {
    const float top = (float)limbs[count - 1] + 0x1p-16F * (float)limbs[count - 2];
    const int32_t quotient = (int32_t)rintf(top * basis->per_top_limb);
    for (int i = 0; i < count; i++) limbs[i] -= quotient * basis->product[i];
}

// Modulo 2^64.
PORTABLE int64_t value_of_limbs(const int32_t limbs[], int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; i++) value += (uint64_t)(int64_t)limbs[i] << 16 * i;
    return (int64_t)value;
}

// It rounds twice at most, and not at all if float64 holds the value.
PORTABLE double float64_of_limbs(const int32_t limbs[MOST_LIMBS]) {
    const int64_t low = value_of_limbs(limbs, 3), high = value_of_limbs(limbs + 3, 4) + (low >> 48);
    return fma((double)high, 0x1p48, (double)(low & ((INT64_C(1) << 48) - 1)));
}
