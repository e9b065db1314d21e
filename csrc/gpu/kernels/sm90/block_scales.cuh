// The scales of block float8, step after step. A lane needs those of its two rows of x, and of the
// tile's one or two blocks of the weight. Each lane of a quad loads one of the four, a step ahead.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/sm90/block.cuh"

class BlockScales {
  public:
    // `place` is that of one warp's rows.
    __device__ __forceinline__ BlockScales(const Arguments &arguments, const TilePlace &place) {
        const Groups &groups = arguments.groups;
        const int lane = ptx::read_lane(), second = lane % 2;
        const int first_step = min(place.k_begin, arguments.last_group);
        if (lane % 4 < 2) {
            const int row = min(place.row + lane / 4 + 8 * second, arguments.m - 1);
            next = place.matrix().element(groups.x_scales, row, first_step);
            stride = groups.x_scales.column_stride;
        } else {
            const int column = min(place.column + FLOAT8_BLOCK * second, arguments.n - 1);
            const int block = column / uint32_t(min(groups.format.lines, int64_t{INT32_MAX}));
            next = place.matrix().element(groups.scales, first_step, block);
            stride = groups.scales.row_stride;
        }
        left = arguments.last_group - first_step;
        coming = read_global<float>(next);
    }

    // The load follows the last use of its register, or a move would wait for it within this step.
    __device__ __forceinline__ void advance() {
#pragma unroll
        for (int i = 0; i < 4; i++) current[i] = __shfl_sync(ALL_LANES, coming, i, 4);
        next += left-- > 0 ? stride : 0;
        coming = read_global<float>(next);
    }

    __device__ __forceinline__ float factor(int row, int block) const {
        return current[row] * current[2 + block];
    }

  private:
    const char *next;
    int64_t stride;
    int left;
    float current[4], coming;
};

// Plain float8 has none.
struct NoScales {
    __device__ NoScales(const Arguments &, const TilePlace &) {}
    __device__ static void advance() {}
};
