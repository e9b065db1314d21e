// Copies from global to shared memory that pass by the registers (sm_80 and later).
#pragma once

#include "gpu/ptx/shared.cuh"

namespace ptx {

// Writes 16 bytes: the first `bytes` of them from `from`, the rest zeros. With `bytes` of 0 it
// reads nothing; otherwise compute-sanitizer counts all 16 as read.
__device__ __forceinline__ void cp_async(void *to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes));
}

__device__ __forceinline__ void cp_async_commit_group() { asm volatile("cp.async.commit_group;"); }

template <int NEWEST> __device__ __forceinline__ void cp_async_wait_group() {
    asm volatile("cp.async.wait_group %0;" ::"n"(NEWEST) : "memory");
}

} // namespace ptx
