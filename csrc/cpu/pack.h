// Brings one step of an operand into the words that kernels read.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/quantize.h"

enum { MAX_PACKED_EXTENT = 1152, PANEL_SLACK = 4 };

// One operand. Its extent is M for a, and N for b.
typedef struct {
    const View *view;
    int64_t extent_stride, k_stride;
    Type value_type;  // values are rounded to this,
    Type packed_type; // and then widened to this
    int parts;        // 2 if it is complex, as those types then are; else 1
    // If it is a weight in groups, its problem. It is dequantized as it is packed. Its addresses
    // then only count values from the view's, as if each took a byte, row after row.
    const Problem *grouped;
} Operand;

// One output's row of the weight, in a problem that has a format.
QuantizedLine weight_line(const Problem *problem, int64_t output);

// A complex element is packed whole, as one word.
static inline int word_bytes(Type type) { return type_size(type) > 4 ? type_size(type) : 4; }

// Whether its elements are already of `type`, as C reads it.
bool operand_is_native(const Operand *operand, Type type);

// Whether it is cheaper to walk along K than across.
bool operand_runs_along_k(const Operand *operand);

// Both take the extent x depth block at `from`, fill up the last word with zeros, and return
// whether a finite value became infinite.

// Rows of words along K, `pitch` bytes apart.
bool pack_rows(const Operand *operand, char *to, int64_t pitch, char *from, int extent, int depth);

// Panels, each `width` words for each word of K in turn, and `pitch` bytes apart. The last is
// filled up with zeros. A panel needs room for PANEL_SLACK more words of K. If the operand runs
// along K, `width` must be a multiple of 16 bytes.
bool pack_panels(const Operand *operand, char *to, int64_t pitch, int width, char *from, int extent,
                 int depth);
