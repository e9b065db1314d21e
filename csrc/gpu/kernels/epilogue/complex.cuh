// The epilogue for a few neighbours in a complex result.
#pragma once

#include "gpu/kernels/epilogue/strided.cuh"
#include "problem/formulas/complex.h"

DEFINE_COMPLEX_EPILOGUE(complex_epilogue, float, __fmul_rn)
DEFINE_COMPLEX_EPILOGUE(complex_epilogue, double, __dmul_rn)

template <class Number> using Complex = Vector<Number, 2>;

// sum_of(i, j) is the product of a's part i and b's part j.
template <class Number, class Sums>
__device__ __forceinline__ Complex<Number> combine_parts(bool a_is_complex, bool b_is_complex,
                                                         const Sums &sum_of) {
    const Number real = sum_of(0, 0);
    if (a_is_complex && b_is_complex) return {real - sum_of(1, 1), sum_of(0, 1) + sum_of(1, 0)};
    return {real, a_is_complex || b_is_complex ? sum_of(a_is_complex, b_is_complex) : 0};
}

template <class Stored, class Number, int COUNT>
__device__ __forceinline__ void finish_complex_run(Complex<Number> (&sums)[COUNT],
                                                   const DeviceEpilogue &epilogue,
                                                   const ResultRun &run) {
    Complex<Number> addends[COUNT] = {};
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if (!epilogue.c.data || i >= run.count) break;
        addends[i] = read_global<Complex<Number>>(run.c + i * run.c_stride);
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if (i >= run.count) break;
        Number *z = sums[i].values;
        if (epilogue.c.data) {
            complex_epilogue(z, epilogue.alpha, epilogue.beta, addends[i].values);
        } else {
            complex_epilogue(z, epilogue.alpha, epilogue.beta, nullptr);
        }
        write_global(run.d + i * run.d_stride, Complex<Stored>{Stored(z[0]), Stored(z[1])});
    }
}
