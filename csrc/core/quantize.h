// Quantizing rows, to int8 or float8_e4m3fn. The GPU's kernel gives the same bits.
#pragma once

#include "core/convert.h"
#include "core/status.h"
#include "core/view.h"

// `to` is dense. Returns the scale, and sets `overflowed` if a finite value is too large for
// float32.
float quantize_row(Line to, Line from, int64_t count, bool *overflowed);

struct Run;

// The views have one shape, and `scales` is dense, with one for each row.
Status quantize_on_host(const View *to, const View *from, float *scales, struct Run *run);
