// The blocks of a cluster that split K add up their accumulators through each other's shared
// memory, in a fixed order. That takes no workspace and no second launch.
#pragma once

#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/ptx/cluster.cuh"
#include "gpu/ptx/wgmma.cuh"

// A load from another block takes long, so those from AT_ONCE blocks may be under way together.
template <int THREADS, int AT_ONCE, int ACCUMULATORS, class Add>
__device__ __forceinline__ void add_other_blocks(uint32_t (&accumulators)[ACCUMULATORS],
                                                 uint32_t slots, uint32_t blocks, const Add &add) {
#pragma unroll 1
    for (uint32_t first = 1; first < blocks; first += AT_ONCE) {
#pragma unroll
        for (uint32_t later = 0; later < AT_ONCE; later++) {
            const uint32_t other = first + later;
            const uint32_t theirs =
                ptx::mapa(slots, other == 1 ? ptx::rank_in_cluster() ^ 1 : other);
#pragma unroll
            for (int i = 0; i < ACCUMULATORS / 4; i++) {
                uint4 sums = {};
                if (later == 0 || other < blocks)
                    sums = ptx::load_from_cluster(theirs + i * THREADS * sizeof(uint4));
                add(accumulators[4 * i], sums.x);
                add(accumulators[4 * i + 1], sums.y);
                add(accumulators[4 * i + 2], sums.z);
                add(accumulators[4 * i + 3], sums.w);
            }
        }
    }
}

// Where K is split, a consumer's rows are stored by the block whose rank is that consumer's number.
__device__ __forceinline__ bool stores_rows_of(unsigned consumer, const Schedule &schedule) {
    return schedule.cluster.k == 1 || consumer == ptx::rank_in_cluster();
}

// Leaves the totals with the warps that store them. The first two blocks' accumulators are added
// first, so the order is the same for every row. All consumer threads call it once, after their
// last step. `scratch` has room for all their accumulators.
template <int THREADS, int AT_ONCE = 1, int ACCUMULATORS>
__device__ __forceinline__ void gather_accumulators(uint32_t (&accumulators)[ACCUMULATORS],
                                                    bool are_integers, uint32_t blocks,
                                                    uint32_t scratch, bool stores, bool has_rows) {
    const uint32_t slots = scratch + threadIdx.x * sizeof(uint4);
    ptx::synchronize_first_threads<THREADS>();
    if (has_rows && !stores) {
#pragma unroll
        for (int i = 0; i < ACCUMULATORS / 4; i++)
            ptx::store_four_words(slots + i * THREADS * sizeof(uint4), &accumulators[4 * i]);
    }
    ptx::cluster_sync();
    if (!has_rows || !stores) return;
    if (are_integers) {
        add_other_blocks<THREADS, AT_ONCE>(accumulators, slots, blocks,
                                           [](uint32_t &sum, uint32_t other) { sum += other; });
    } else {
        add_other_blocks<THREADS, AT_ONCE>(
            accumulators, slots, blocks,
            [](uint32_t &sum, uint32_t other) { ptx::add_as_floats(sum, other); });
    }
}
