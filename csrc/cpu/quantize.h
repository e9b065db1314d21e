// Rounding a row to a narrower type, with a scale of its own. The GPU's kernels give the same bits.
#pragma once

#include "host/convert.h"

// `to` is dense, and `scale` has one element. Returns whether a finite value, on its way to 8 bits,
// was too large for float32.
bool quantize_row(Line to, Line from, int64_t count, Line scale);
