// Conversion of a line of host elements: any type, stride, alignment and byte order, to any other.
#pragma once

#include <stdint.h>

#include "base/view.h"

typedef struct {
    char *data;
    int64_t stride;
    Type type;
    bool swapped;
} Line;

static inline Line dense_line(void *data, Type type) {
    return (Line){.data = data, .stride = type_size(type), .type = type};
}

static inline Line view_line(const View *view, char *start, int axis) {
    return (Line){start, view->strides[axis], view->type, view->swapped};
}

static inline Line line_from(Line line, int64_t start) {
    line.data += start * line.stride;
    return line;
}

// Whether C can read it as an array of its type.
static inline bool line_is_plain(Line line) {
    const int size = type_size(line.type);
    return !line.swapped && line.stride == size && ((uintptr_t)line.data & (size - 1)) == 0;
}

// Converts as numpy.ndarray.astype does, first to `through` and then to the type of `to`.
// Returns whether a finite value became infinite or NaN. Only a complex line takes complex values.
bool convert_line(Line to, Line from, Type through, int64_t count);
