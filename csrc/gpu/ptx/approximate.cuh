// The special function unit: one instruction each, good to two units in the last place. Both flush
// subnormals to zero.
#pragma once

namespace ptx {

__device__ __forceinline__ float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ __forceinline__ float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

} // namespace ptx
