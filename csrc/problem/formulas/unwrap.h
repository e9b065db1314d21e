// Integer sums are exact modulo 2^64. Where the result is a float, a float64 estimate of the same
// sum tells how often it wrapped. The host and the GPU share the rule.
#pragma once

#include <math.h>

#include "base/float_bits.h"

// What must be added to the wrapped sum: a multiple of 2^64. It is exact while the estimate is off
// by less than 2^63, and past that the total is as good as the estimate.
PORTABLE double lost_to_wrapping(double wrapped, double estimate) {
    return rint((estimate - wrapped) * 0x1p-64) * 0x1p64;
}
