// A grouped product: offsets cut one axis into a range for each expert. `offsets[e]` is where that
// of expert e ends. They may lie on a GPU, so planning never reads them.
#pragma once

#include <stdint.h>

// Its views have one batch axis, along which the experts lie.
typedef enum {
    RAGGED_NONE,
    // Each range of rows has a b, a bias and scales of its own. The other arrays have one matrix,
    // and d's rows past the last range are zeros.
    RAGGED_ROWS,
    // Each matrix of d has the sums over one range of K. That is the gradient of such a b.
    RAGGED_K,
    RAGGED_AXES,
} RaggedAxis;

// A chunk has all the offsets, so it must know where it starts.
typedef struct {
    RaggedAxis axis;
    int64_t first_expert, first_row;
} Ragged;
