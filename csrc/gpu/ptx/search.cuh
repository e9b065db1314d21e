// Loads and comparisons that a search needs exactly so.
#pragma once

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

__device__ __forceinline__ void prefetch_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

} // namespace ptx
