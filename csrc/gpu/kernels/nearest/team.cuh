// A warp or a block that works on one query.
#pragma once

#include "gpu/kernels/grid.cuh"

template <int SIZE> struct Team {
    static constexpr int THREADS = SIZE > WARP ? SIZE : 128, TEAMS = THREADS / SIZE;

    __device__ static int member() { return threadIdx.x % SIZE; }
    __device__ static void synchronize() { SIZE > WARP ? __syncthreads() : __syncwarp(); }

    // Of the members of which it holds. It synchronizes too.
    __device__ static int count(bool holds) {
        if constexpr (SIZE > WARP) return __syncthreads_count(holds);
        __syncwarp();
        return __popc(__ballot_sync(ALL_LANES, holds));
    }
};

// A bitonic sort, nearest first. Each merge starts by folding its halves together, so that every
// exchange goes the same way, and those past the end can be left out.
template <int SIZE> __device__ __forceinline__ void sort_in_team(Neighbour *list, int64_t length) {
#pragma unroll 1
    for (int64_t half = 1; half < length; half *= 2) {
#pragma unroll 1
        for (int64_t gap = half; gap > 0; gap /= 2) {
#pragma unroll 1
            for (int64_t pair = Team<SIZE>::member();; pair += SIZE) {
                const int64_t low = pair + (pair & -gap),
                              high = low ^ (gap == half ? 2 * gap - 1 : gap);
                if (low >= length) break;
                if (high >= length) continue;
                const Neighbour x = list[low], y = list[high];
                if (!is_nearer(y, x)) continue;
                list[low] = y;
                list[high] = x;
            }
            Team<SIZE>::synchronize();
        }
    }
}
