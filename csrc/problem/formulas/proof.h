// The proof that an element may come from residues. docs/internals/residues.md derives it.
#pragma once

#include "problem/formulas/residues.h"

// Of a complex line, the magnitudes are those of both parts.
typedef struct {
    double squares, magnitudes;
    int64_t nonzeros;
} LineSums;

// All but the shift are in units of the scaled line.
typedef struct {
    float error;     // that rounding the other operand to integers can bring to a sum
    float tolerance; // of that error, as a share of the sum of magnitudes
    float unit;      // of the line's bytes of magnitude
    int shift;       // the power of two that scales it
} LineScale;

PORTABLE LineScale scale_of_line(LineSums sums, int64_t k, Type type, double largest_square) {
    // So values count in full up to five times their root mean square.
    const double TYPICAL_BYTE = 24;
    const double SLACK = 1 - 0x1p-6; // for all rounding in the proof itself
    const bool is_single = type == TYPE_F32 || type == TYPE_C64;
    LineScale scale = {sums.nonzeros > 0 ? NAN : -INFINITY, 0, 0, 0}; // never proven, and always
    // Within these, no square was lost, and no sum overflows or is subnormal.
    const double least = is_single ? 0x1p-70 : 0x1p-900, most = is_single ? 0x1p120 : 0x1p1000;
    if (!(sums.squares >= least && sums.squares <= most)) return scale;

    const double count = (double)sums.nonzeros, rounding = type >= TYPE_C64 ? 0.7072 : 0.5;
    scale.shift = ilogb(largest_square / sums.squares) >> 1;
    scale.error = (float)(rounding * (ldexp(sums.magnitudes, scale.shift) + rounding * count / 2));
    // A sparse line has few terms to round in an ordinary sum, and a lone value has none.
    const double terms = fmin((double)k, 2 * count - 1);
    scale.tolerance = (float)(SLACK * 4 * (sqrt(terms) - 1) * (is_single ? 0x1p-24 : 0x1p-53));
    scale.unit = (float)(ldexp(sqrt(sums.squares / count), scale.shift) / TYPICAL_BYTE);
    return scale;
}

// `magnitude` is in a line's units. A NaN gives any byte.
PORTABLE uint32_t byte_of_magnitude(float magnitude) {
    return (uint32_t)fminf(magnitude, INT8_MAX);
}

// `bytes` is the product of the two lines' bytes of magnitude, over any part of K.
PORTABLE bool is_proven(LineScale a, LineScale b, float bytes) {
    return a.error + b.error <= fminf(a.tolerance, b.tolerance) * (a.unit * b.unit) * bytes;
}
