// What a layer does to a sum before the epilogue:
//   activation(row scale * column scale * sum + bias)
// Every kernel rounds it alike, so the choice of kernel changes no bit.
#pragma once

#include "gpu/kernels/epilogue/epilogue.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/ptx/approximate.cuh"

#define FORMULA __device__ __forceinline__

using ptx::power_of_two;
using ptx::reciprocal;
FORMULA float multiply_add(float x, float y, float z) { return __fmaf_rn(x, y, z); }
FORMULA float multiply(float x, float y) { return __fmul_rn(x, y); }

#include "problem/formulas/activation.h"

// An absent bias leaves even a zero's sign alone.
template <class Number>
__device__ __forceinline__ Number read_bias(const Layer &layer, int64_t column) {
    const Matrices &bias = layer.bias;
    Number value = -0.0;
    if (!bias.data) return value;
    with_stored_type<Number>(bias.type, [&](auto stored) {
        value = Number(read_global<decltype(stored)>(bias.data + column * bias.column_stride));
    });
    return value;
}

__device__ __forceinline__ float read_column_scale(const Layer &layer, int64_t column) {
    const Matrices &scale = layer.column_scale;
    return scale.data ? read_global<float>(scale.data + column * scale.column_stride) : 1;
}

__device__ __forceinline__ float read_row_scale(const Layer &layer, const BatchIndex &matrix,
                                                int64_t row) {
    return layer.row_scale.data ? read_global<float>(matrix.element(layer.row_scale, row, 0)) : 1;
}

template <class Number>
__device__ __forceinline__ Number scaled_and_biased(Number sum, Number row_scale,
                                                    float column_scale, Number bias) {
    // The weight's scale comes first: it is small, where x's may be large enough to overflow.
    return fma(sum * column_scale, row_scale, bias);
}

// Inlined four times over, it would take more registers than a kernel has to spare.
static __device__ __noinline__ double activate_out_of_line(Activation activation, double x) {
    return activate_double(activation, x);
}

template <class Number, int COUNT>
__device__ __forceinline__ void activate(Activation activation, Vector<Number, COUNT> &numbers) {
#define APPLY_TO_ALL(function)                                                                     \
    _Pragma("unroll") for (Number &value : numbers.values) value = function(value)
    if constexpr (std::is_same_v<Number, double>) {
        const auto in_double = [&](double x) { return activate_out_of_line(activation, x); };
        APPLY_TO_ALL(in_double);
    } else {
        WITH_ACTIVATION(activation, APPLY_TO_ALL)
    }
#undef APPLY_TO_ALL
}
