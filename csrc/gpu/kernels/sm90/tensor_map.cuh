// Describes arrays to TMA.
#pragma once

#include <cuda.h>

#include "gpu/kernels/kernels.h"
#include "gpu/ptx/tma.cuh"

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

// TMA clips a box only at a tensor's edge. So this tensor is a window of lines, and two more
// coordinates slide it until its edge lies at any line: one forwards by that line's number, and one
// back by the window's length. Its matrices are those along the last batch axis.
Status make_clipping_map(CUtensorMap &map, const Lines &lines, int64_t matrices, int box_lines);

constexpr int CLIPPING_WINDOW = 1 << 30;

// Of the box that starts at `line`, and leaves out all from `end` on.
__device__ __forceinline__ ptx::BoxCorner clipped_corner(int inner, int line, int end, int matrix) {
    return {inner, CLIPPING_WINDOW - (end - line), {CLIPPING_WINDOW, end, matrix}};
}
