// Describes arrays to TMA.
#pragma once

#include <cuda.h>

#include "gpu/kernels/kernels.h"

// A batch of matrices as lines of contiguous elements.
struct Lines {
    const Matrices &matrices;
    int64_t length, count, pitch;
};

// A box is 32, 64 or 128 bytes of each of `box_lines` lines, swizzled. If `rounds`, float32 arrives
// as tf32.
Status make_tensor_map(CUtensorMap &map, const Lines &lines,
                       const int64_t (&batch)[KERNEL_BATCH_AXES], int box_lines,
                       bool rounds = false, int line_bytes = 128);
