// TMA: one thread asks for a box of a tensor, and a barrier counts its bytes in.
// What lies outside the tensor arrives as zeros.
#pragma once

#include <cuda.h>

#include "gpu/ptx/mbarrier.cuh"

namespace ptx {

// The box's first element. The contiguous axis comes first.
struct BoxCorner {
    int inner, outer, batch[3];
};

#define CORNER_OPERANDS(at)                                                                        \
    "r"((at).inner), "r"((at).outer), "r"((at).batch[2]), "r"((at).batch[1]), "r"((at).batch[0])

__device__ __forceinline__ void tma_load(uint32_t to, const CUtensorMap &map, const BoxCorner &at,
                                         Mbarrier arrived) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
                 "l"(&map), "r"(arrived.address), CORNER_OPERANDS(at)
                 : "memory");
}

// Writes the same place, and signals the same barrier, in both blocks of a pair.
__device__ __forceinline__ void tma_load_multicast(uint32_t to, const CUtensorMap &map,
                                                   const BoxCorner &at, Mbarrier arrived) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(to),
                 "l"(&map), "r"(arrived.address), CORNER_OPERANDS(at), "h"(uint16_t{0b11})
                 : "memory");
}

__device__ __forceinline__ uint64_t cache_policy(bool evicts_first) {
    uint64_t first, normal;
    asm("createpolicy.fractional.L2::evict_first.b64 %0; "
        "createpolicy.fractional.L2::evict_normal.b64 %1;"
        : "=l"(first), "=l"(normal));
    return evicts_first ? first : normal;
}

// The fence shows TMA the writes that this thread has waited for.
__device__ __forceinline__ void tma_store(const CUtensorMap &map, const BoxCorner &at,
                                          uint32_t from, uint64_t policy) {
    asm volatile("fence.proxy.async.shared::cta;"
                 "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%2, "
                 "%3, %4, %5, %6}], [%1], %7;"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(from), CORNER_OPERANDS(at), "l"(policy)
                 : "memory");
}

// After this, what the thread has stored may be overwritten in shared memory.
__device__ __forceinline__ void tma_store_wait_read() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// L2 is coherent, so this is safe even while another kernel is still writing the tensor.
__device__ __forceinline__ void tma_prefetch(const CUtensorMap &map, const BoxCorner &at) {
    asm volatile(
        "cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
        CORNER_OPERANDS(at));
}

#undef CORNER_OPERANDS

__device__ __forceinline__ void prefetch_tensormap(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

} // namespace ptx
