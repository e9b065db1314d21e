// The one rule by which the host and the GPU both scale a row that they quantize.
#pragma once

#include <float.h>
#include <math.h>

#include "core/types.h"

// It maps the row's largest magnitude to the type's. It is NaN if that is not finite, so that the
// row's results are, and otherwise has a finite inverse.
#define ROW_SCALE(largest, type)                                                                   \
    ((largest) <= FLT_MAX ? fmaxf((largest) / ((type) == TYPE_I8 ? 127.0F : 448.0F), FLT_MIN) : NAN)

// Adding this to a small float leaves the nearest integer in its low bits.
#define INTEGER_ROUNDER 0x1.8p23F
