// float32 arithmetic on accumulators that are held as words. Casting instead would make the
// compiler keep each sum twice, as a word and as a float.
#pragma once

#include <cstdint>

namespace ptx {

__device__ __forceinline__ void add_as_floats(uint32_t &sum, uint32_t term) {
    asm volatile("add.rn.f32 %0, %0, %1;" : "+r"(sum) : "r"(term));
}

__device__ __forceinline__ void add_scaled(uint32_t &sum, uint32_t term, float factor) {
    asm volatile("fma.rn.f32 %0, %1, %2, %0;" : "+r"(sum) : "r"(term), "f"(factor));
}

__device__ __forceinline__ void multiply(uint32_t &sum, float factor) {
    asm volatile("mul.rn.f32 %0, %0, %1;" : "+r"(sum) : "f"(factor));
}

__device__ __forceinline__ void convert_to_float(uint32_t &sum) {
    asm volatile("cvt.rn.f32.s32 %0, %0;" : "+r"(sum));
}

// In three parts, none of which leaves float32's range unless the result does.
__device__ __forceinline__ void scale_by_power_of_two(uint32_t &sum, int exponent) {
    const int third = exponent / 3;
    asm volatile("mul.rn.f32 %0, %0, %1; mul.rn.f32 %0, %0, %1; mul.rn.f32 %0, %0, %2;"
                 : "+r"(sum)
                 : "r"((127 + third) << 23), "r"((127 + exponent - 2 * third) << 23));
}

// Adds -0. With a plain move, ptxas would copy several accumulators where a branch takes one of
// them.
__device__ __forceinline__ float copied(uint32_t sum) {
    float copy;
    asm volatile("add.rn.f32 %0, %1, 0f80000000;" : "=f"(copy) : "r"(sum));
    return copy;
}

} // namespace ptx
