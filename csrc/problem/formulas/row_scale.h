// The rule by which the host and the GPU both scale a row of x, before they round it to a float of
// less range.
#pragma once

#include <float.h>

#include "base/float_bits.h"
#include "base/types.h"

// The scale is 2 to this power, which rounds nothing. For float16, it brings the row's largest
// magnitude, whose exponent is given, to the top of the range. The other types have no more range
// than their sums, so they keep to its middle, where most rows are already.
PORTABLE int row_shift(int exponent, Type to, Type scale) {
    const int limit = scale == TYPE_F64 ? DBL_MAX_EXP - 2 : FLT_MAX_EXP - 2; // of normal inverses
    const bool is_central = exponent >= -60 && exponent <= 60;
    const int shift = to == TYPE_F16 ? exponent - 14 : is_central ? 0 : exponent;
    return shift < -limit ? -limit : shift > limit ? limit : shift;
}
