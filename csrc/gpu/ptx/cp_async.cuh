// Copies from global to shared memory that pass by the registers (sm_80 and later).
#pragma once

#include "gpu/ptx/shared.cuh"

#if __CUDA_ARCH__ >= 800
constexpr bool HAS_CP_ASYNC = true;
#else
constexpr bool HAS_CP_ASYNC = false;
#endif

namespace ptx {

// Writes 16 bytes: the first `bytes` of them from `from`, the rest zeros. With `bytes` of 0 it
// reads nothing; otherwise compute-sanitizer counts all 16 as read.
__device__ __forceinline__ void cp_async(void *to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes));
}

// Copies 4, 8 or 16 bytes if they exist, and otherwise writes zeros; but does neither unless it
// `applies`. The shorter ones go through L1.
template <int BYTES>
__device__ __forceinline__ void cp_async_unit(void *to, const void *from, bool exists = true,
                                              bool applies = true) {
#define COPY(level)                                                                                \
    asm volatile("{ .reg .pred absent, applies; setp.eq.u32 absent, %3, 0;"                        \
                 "setp.ne.u32 applies, %4, 0;"                                                     \
                 "@applies cp.async." level                                                        \
                 ".shared.global.L2::128B [%0], [%1], %2, absent; }" ::"r"(shared_address(to)),    \
                 "l"(from), "n"(BYTES), "r"(uint32_t{exists}), "r"(uint32_t{applies}))
    if constexpr (BYTES == 16) COPY("cg");
    if constexpr (BYTES < 16) COPY("ca");
#undef COPY
}

__device__ __forceinline__ void prefetch_to_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ __forceinline__ void cp_async_commit_group() { asm volatile("cp.async.commit_group;"); }

template <int NEWEST> __device__ __forceinline__ void cp_async_wait_group() {
    asm volatile("cp.async.wait_group %0;" ::"n"(NEWEST) : "memory");
}

} // namespace ptx
