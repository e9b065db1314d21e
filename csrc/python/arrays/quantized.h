// From the parts of a tcgemm.Quantized to views: see _parts in tcgemm/_array/quantized.py.
#pragma once

#include "problem/format.h"
#include "python/bridge.h"

enum { PART_VALUES, PART_SCALE, PART_ZERO, QUANTIZED_ARRAYS };

typedef struct {
    PyObject *arrays[QUANTIZED_ARRAYS]; // borrowed, or NULL
    int64_t columns;                    // of the array that it stands for
    Format format;
    int is_huge; // so that float32 has no room for its sums with a scaled x
    View views[QUANTIZED_ARRAYS];
} QuantizedParts;

// Leaves the format's type and the views to be filled in.
Status quantized_parse(QuantizedParts *parts, PyObject *tuple);

// Its arrays are imported by now. The views get at least two axes, and a scale and a zero for each
// group.
Status quantized_describe(QuantizedParts *parts);

static inline QuantizedView quantized_view(const QuantizedParts *parts) {
    return (QuantizedView){
        &parts->views[PART_VALUES], parts->arrays[PART_SCALE] ? &parts->views[PART_SCALE] : NULL,
        parts->arrays[PART_ZERO] ? &parts->views[PART_ZERO] : NULL, parts->format};
}
