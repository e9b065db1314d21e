// The experts' ranges, as kernels read them. Nobody has checked these offsets, so each is clamped
// to the ragged axis. Bad ones then give ranges that overlap or are empty, but none that leaves it.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"

// Also where the next one begins, so `expert` may be -1.
__device__ __forceinline__ int64_t end_of_expert(const Offsets &offsets, int64_t expert) {
    expert += offsets.first_expert;
    if (expert < 0) return 0;
    const char *at = offsets.data + expert * offsets.stride;
    const int64_t end =
        offsets.type == TYPE_I32 ? read_global<int32_t>(at) : read_global<int64_t>(at);
    return min(max(end, offsets.first_row) - offsets.first_row, offsets.length);
}

// The first of which `is_far_enough(expert)` holds, or the number of them.
template <class Test>
__device__ __forceinline__ int64_t find_expert(const Offsets &offsets, const Test &is_far_enough) {
    int64_t low = 0;
#pragma unroll 1
    for (int64_t high = offsets.experts; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (is_far_enough(middle)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

// In d, and in any preactivation.
__device__ __forceinline__ void clear_element(const DeviceEpilogue &epilogue, char *in_d) {
    const auto clear = [type = epilogue.d.type](char *at) {
        if (type == TYPE_F64) return write_global(at, 0.0);
        if (type == TYPE_F32 || type == TYPE_I32) return write_global(at, 0);
        if (type == TYPE_F16 || type == TYPE_BF16) return write_global<int16_t>(at, 0);
        write_global<int8_t>(at, 0);
    };
    clear(in_d);
    for (const int64_t distance : epilogue.to_preactivation) {
        if (distance) clear(in_d + distance);
    }
}

// The rows past the last expert's have no tiles. Each of the launch's `warps` takes some.
__device__ __forceinline__ void clear_spare_rows(const Offsets &offsets,
                                                 const DeviceEpilogue &epilogue, int64_t columns,
                                                 int64_t warp, int64_t warps) {
    const Matrices &d = epilogue.d;
#pragma unroll 1
    for (int64_t row = end_of_expert(offsets, offsets.experts - 1) + warp; row < offsets.length;
         row += warps) {
#pragma unroll 1
        for (int64_t column = threadIdx.x % WARP; column < columns; column += WARP)
            clear_element(epilogue, d.data + row * d.row_stride + column * d.column_stride);
    }
}
