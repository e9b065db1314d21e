// Rounding a row of x to a narrower type, with scales of its own. The GPU gives the same bits.
#pragma once

#include "host/convert.h"
#include "problem/format.h"

// In both, `to` is dense, and they return whether a finite value was too large for float32 on its
// way to 8 bits.

// Quantizes it, or else scales it by a power of two. `scale` has one element.
bool scale_row(Line to, Line from, int64_t count, Line scale);

// Leaves what it would be if it were quantized in groups, and dequantized, as floats of 4 bytes.
bool round_through_groups(Line to, Line from, int64_t count, Format format);
