// A warp or a block that works on one query, and the sorted list in which it keeps the nearest.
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

__device__ __forceinline__ int64_t count_nearer(const Neighbour *sorted, int64_t length,
                                                Neighbour than) {
    int64_t nearer = 0;
#pragma unroll 1
    while (nearer < length) {
        const int64_t middle = (nearer + length) / 2;
        if (is_nearer(sorted[middle], than)) {
            nearer = middle + 1;
        } else {
            length = middle;
        }
    }
    return nearer;
}

// The list keeps its length. There is at most one offer for each member, in any order. A heap would
// leave all of this to one thread.
template <int SIZE>
__device__ __forceinline__ void merge_offers(Neighbour *list, int64_t length, Neighbour *offers,
                                             int count) {
    using Own = Team<SIZE>;
    const bool has_offer = Own::member() < count;
    const Neighbour own = has_offer ? offers[Own::member()] : nobody();
    int rank = 0;
    for (int i = 0; i < count && has_offer; i++) rank += is_nearer(offers[i], own);
    const int64_t place = has_offer ? rank + count_nearer(list, length, own) : length;
    Own::synchronize();
    if (has_offer) offers[rank] = own;
    Own::synchronize();
#pragma unroll 1
    for (int64_t at = length - 1 - Own::member();; at -= SIZE) {
        const Neighbour listed = at >= 0 ? list[at] : nobody();
        const int64_t shift = at >= 0 ? count_nearer(offers, count, listed) : 0;
        if (!Own::count(shift > 0)) break;
        if (shift > 0 && at + shift < length) list[at + shift] = listed;
    }
    if (place < length) list[place] = own;
    Own::synchronize();
}
