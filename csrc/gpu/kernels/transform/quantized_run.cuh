// A thread's few neighbours, by the rule of problem/formulas/quantization.h.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/vector.cuh"
#include "problem/formulas/quantization.h"

// The same bits as `/`, whose steps these are, with one reciprocal for all. They hold unless the
// remainder underflows, which for such a scale it does only where the quotient rounds to zero.
template <int COUNT>
__device__ __forceinline__ void divide_all(float (&values)[COUNT], float scale) {
    if (scale > 0x1p-60F && scale < 0x1p60F) {
        const float inverse = __frcp_rn(scale);
#pragma unroll
        for (float &value : values) {
            const float estimate = __fmul_rn(value, inverse);
            value = fmaf(-fmaf(estimate, scale, -value), inverse, estimate);
        }
    } else {
#pragma unroll
        for (float &value : values) value /= scale;
    }
}

template <int COUNT>
__device__ __forceinline__ Vector<uint8_t, COUNT> quantized_run(float (&values)[COUNT], float scale,
                                                                Type type) {
    divide_all(values, scale);
    Vector<uint32_t, COUNT / 4> words;
    if (type == TYPE_E4M3) {
#pragma unroll
        for (int i = 0; i < COUNT; i += 4)
            words.values[i / 4] =
                __nv_fp8x4_e4m3(float4{values[i], values[i + 1], values[i + 2], values[i + 3]}).__x;
    } else {
#pragma unroll
        for (int i = 0; i < COUNT; i += 4) {
            const uchar4 bytes = {nearest_byte(values[i]), nearest_byte(values[i + 1]),
                                  nearest_byte(values[i + 2]), nearest_byte(values[i + 3])};
            memcpy(&words.values[i / 4], &bytes, sizeof bytes);
        }
    }
    return reinterpret_cast<const Vector<uint8_t, COUNT> &>(words);
}
