// The shape of a block of the pipelined kernel.
#pragma once

#include "gpu/kernels/grid.cuh"

template <int M_, int N_, int STEP_BYTES_, int WARP_M_, int WARP_N_, int STAGES_, int BLOCKS_,
          int MIN_ARCHITECTURE_ = 75>
struct BlockShape {
    static constexpr int M = M_, N = N_;
    static constexpr int STEP_BYTES = STEP_BYTES_; // of K, in one stage
    static constexpr int WARP_M = WARP_M_, WARP_N = WARP_N_;
    static constexpr int STAGES = STAGES_;
    static constexpr int BLOCKS = BLOCKS_; // that should fit one multiprocessor
    static constexpr int MIN_ARCHITECTURE = MIN_ARCHITECTURE_;
    static constexpr int WARPS = (M / WARP_M) * (N / WARP_N);
    static constexpr int THREADS = WARPS * WARP;
};

// Where in the block's tile this thread's warp works.
template <class Shape> __device__ __forceinline__ int warp_row() {
    return threadIdx.x / WARP % (Shape::M / Shape::WARP_M) * Shape::WARP_M;
}

template <class Shape> __device__ __forceinline__ int warp_column() {
    return threadIdx.x / WARP / (Shape::M / Shape::WARP_M) * Shape::WARP_N;
}
