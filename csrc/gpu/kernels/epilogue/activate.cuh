// The activations of problem/formulas, over a fragment.
#pragma once

#include <type_traits>

#include "gpu/kernels/kernels.h"
#include "gpu/kernels/vector.cuh"
#include "gpu/ptx/approximate.cuh"

#define FORMULA __device__ __forceinline__

using ptx::power_of_two;
using ptx::reciprocal;
FORMULA float multiply_add(float x, float y, float z) { return __fmaf_rn(x, y, z); }
FORMULA float multiply(float x, float y) { return __fmul_rn(x, y); }

#include "problem/formulas/activation.h"

// Inlined four times over, it would take more registers than a kernel has to spare.
static __device__ __noinline__ double activate_out_of_line(Activation activation, double x) {
    return activate_double(activation, x);
}

constexpr int MOST_ACTIVATED_AT_ONCE = 16; // since each value has code of its own

template <class Number, int COUNT>
__device__ __forceinline__ void activate(Activation activation, Number (&values)[COUNT]) {
#define APPLY_TO_ALL(function)                                                                     \
    _Pragma("unroll") for (Number &value : values) value = function(value)
    if constexpr (COUNT > MOST_ACTIVATED_AT_ONCE) {
        // Registers cannot be indexed at run time, so they rotate past the first few.
        constexpr int FEW = MOST_ACTIVATED_AT_ONCE;
#pragma unroll 1
        for (int done = 0; done < COUNT; done += FEW) {
            Number first[FEW];
#pragma unroll
            for (int i = 0; i < FEW; i++) first[i] = values[i];
            activate(activation, first);
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                values[i] = i + FEW < COUNT ? values[i + FEW] : first[i % FEW];
        }
    } else if constexpr (std::is_same_v<Number, double>) {
        const auto in_double = [&](double x) { return activate_out_of_line(activation, x); };
        APPLY_TO_ALL(in_double);
    } else {
        WITH_ACTIVATION(activation, APPLY_TO_ALL)
    }
#undef APPLY_TO_ALL
}
