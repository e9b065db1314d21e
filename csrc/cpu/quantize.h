// Between floats and quantized values, by problem/formulas/quantization.h.
#pragma once

#include "host/convert.h"
#include "host/run.h"
#include "problem/format.h"

// One line of a quantized array. Without an address, its scales are ones, and its zeros 0.
typedef struct {
    Line values, scales, zeros;
    Format format;
} QuantizedLine;

// With magnitude_bits, and at least `least`.
int32_t largest_magnitude(const float *values, int64_t count, int32_t least);

// Raises each group's scale to what this line needs, as other threads may too. Returns whether a
// finite value was too large for float32.
bool raise_scales(const QuantizedLine *to, Line from, int64_t count);

// By the scales that it has. Its values are dense.
void quantize_line(const QuantizedLine *to, Line from, int64_t count);

// `start` is a multiple of GROUP_UNIT. The floats are rounded to `through` on their way.
void dequantize_line(Line to, const QuantizedLine *from, Type through, int64_t start,
                     int64_t count);

// The same for whole arrays, which are not empty. Quantizing fills the scales, which have no gaps.
Status cpu_quantize(const QuantizedView *to, const View *from, Run *run);
Status cpu_dequantize(const View *to, const QuantizedView *from, Run *run);
