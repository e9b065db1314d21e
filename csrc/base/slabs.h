// Cuts a copy into slabs, along the slowest axis of one of its two views.
#pragma once

#include "base/view.h"

typedef struct {
    View lead, other;
    int axis;
    int64_t length, along_axis, count;
} Slabs;

// The views have one shape, which is not empty. A slab has at most `most_elements`, or one.
void slabs_cut(Slabs *slabs, const View *lead, const View *other, int64_t most_elements);

void slabs_get(const Slabs *slabs, int64_t index, View *lead, View *other);
