#pragma once

#include "core/view.h"

enum { MAX_PACKED_EXTENT = 512 };

// How to pack one operand. Its extent is M for A, and N for B.
typedef struct {
    const View *view;
    int extent_axis, k_axis;
    Type value_type;  // values are rounded to this,
    Type packed_type; // and then widened to this
    int panel_width;
} Packing;

// Packs the extent x depth block at `from` as a row of panels. A panel holds panel_width values
// for each k in turn, and the last is filled up with zeros.
// Returns whether a finite value became infinite.
bool cpu_pack(const Packing *packing, char *to, char *from, int extent, int depth);
