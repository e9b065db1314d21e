// The rules by which the host and the GPU both scale a row of x before they round it.
#pragma once

#include <float.h>
#include <math.h>

#include "base/float_bits.h"
#include "base/types.h"

// For 8 bits. It maps the row's largest magnitude to the type's. It is NaN if that is not finite,
// so that the row's results are, and otherwise has a finite inverse.
#define ROW_SCALE(largest, type)                                                                   \
    ((largest) <= FLT_MAX ? fmaxf((largest) / ((type) == TYPE_I8 ? 127.0F : 448.0F), FLT_MIN) : NAN)

// Adding this to a small float leaves the nearest integer in its low bits.
#define INTEGER_ROUNDER 0x1.8p23F

// For a float of less range than x's: the scale is 2 to this power, which rounds nothing. It brings
// the row's largest magnitude, whose exponent is given, to the top of float16's range. The others
// have no more range than their sums, so they keep to its middle, where most rows are already.
PORTABLE int row_shift(int exponent, Type to, Type scale) {
    const int limit = scale == TYPE_F64 ? DBL_MAX_EXP - 2 : FLT_MAX_EXP - 2; // of normal inverses
    const bool is_central = exponent >= -60 && exponent <= 60;
    const int shift = to == TYPE_F16 ? exponent - 14 : is_central ? 0 : exponent;
    return shift < -limit ? -limit : shift > limit ? limit : shift;
}
