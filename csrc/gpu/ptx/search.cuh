// The instructions that only a search needs.
#pragma once

#include <cstdint>

namespace ptx {

// Unlike fminf, it is NaN if either is. It needs sm_80.
__device__ __forceinline__ float min_nan(float x, float y) {
    float least;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(x), "f"(y));
    return least;
}

// Volatile, or the compiler would move it down to its first use.
__device__ __forceinline__ float2 load_pair(const void *address) {
    float2 pair;
    asm volatile("ld.global.v2.f32 {%0, %1}, [%2];" : "=f"(pair.x), "=f"(pair.y) : "l"(address));
    return pair;
}

// With no branch, which would keep the work for one store apart from that for the next.
__device__ __forceinline__ void store_pair_if(bool stores, void *address, float x, float y) {
    asm volatile("{.reg .pred stores; setp.ne.b32 stores, %3, 0;"
                 "@stores st.global.v2.f32 [%0], {%1, %2};}" ::"l"(address),
                 "f"(x), "f"(y), "r"(int{stores})
                 : "memory");
}

// Those of `bits` where the mask has a one, and else those of x. The compiler would take two
// instructions for two constants.
__device__ __forceinline__ uint32_t replace_bits(uint32_t x, uint32_t mask, uint32_t bits) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xB8;" : "=r"(result) : "r"(x), "r"(mask), "r"(bits));
    return result;
}

__device__ __forceinline__ void prefetch_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

} // namespace ptx
