// How a quantized operand is stored. It stands for (values - zero) * scale, and has a scale, and
// perhaps a zero, for each group of its values.
#pragma once

#include "base/integers.h"
#include "base/view.h"
#include "problem/formulas/quantization.h"

typedef struct {
    Type type;     // of the values: int4, int8 or e4m3; TYPE_NONE for a plain operand
    int64_t lines; // of a group: rows of x, or of the weight as the caller has it
    int64_t depth; // of a group, along K. The last may be shorter.
} Format;

static const Format PLAIN_FORMAT = {TYPE_NONE, 1, IMPOSSIBLE_SIZE};

// Lines run along the last axis. Scales and zeros have the same axes, the last two counted in
// groups. Either may be NULL.
typedef struct {
    const View *values, *scales, *zeros;
    Format format;
} QuantizedView;

// Kernels that read a weight as it is stored take groups that are whole units of so many values.
// On a GPU, those that are whole steps are the fastest.
enum { GROUP_UNIT = 32, WEIGHT_STEP = 128 };

enum { WEIGHT_TYPES = TYPE_BIT(TYPE_I4) | TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_E4M3) };

// Block float8, as models ship it, has a scale for each square of this side.
enum { FLOAT8_BLOCK = 128 };

// The type of the array that holds such values.
static inline Type storage_type(Type values) { return values == TYPE_I4 ? TYPE_U8 : values; }

// The bytes of a line of them.
INTEGER_FUNCTION int64_t stored_bytes(Type values, int64_t count) {
    return values == TYPE_I4 ? round_up(count, INT4_BLOCK) / 2 : count;
}
