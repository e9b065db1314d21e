// A float32's bits, for the host and the GPU alike.
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define PORTABLE __device__ __forceinline__
#else
#define PORTABLE static inline
#endif

PORTABLE uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
