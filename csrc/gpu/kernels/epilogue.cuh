// The epilogue, d = alpha * sum + beta * c, for a few neighbours in one row of the result.
// Its branches are taken at run time, so that it does not multiply the kernels.
#pragma once

#include "gpu/kernels/element.cuh"

template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Vector {
    T values[COUNT];
};

constexpr int QUAD = 4;
template <class T> using Quad = Vector<T, QUAD>;

// These never fuse into a multiply-add, so the formula gives the same bits here and on the host.
__device__ __forceinline__ float scaled(Scalar by, float x) { return __fmul_rn(float(by.real), x); }
__device__ __forceinline__ double scaled(Scalar by, double x) { return __dmul_rn(by.real, x); }
__device__ __forceinline__ uint32_t scaled(Scalar by, uint32_t x) { return by.integer * x; }
__device__ __forceinline__ uint64_t scaled(Scalar by, uint64_t x) { return by.integer * x; }

// Besides its own type, a float32 epilogue reads and writes the 16-bit floats.
template <class Number> __device__ __forceinline__ Number read_addend(const char *c, Type type) {
    if constexpr (std::is_same_v<Number, float>) {
        if (type == TYPE_F16) return float(read<half>(c));
        if (type == TYPE_BF16) return float(read<nv_bfloat16>(c));
    }
    return read<Number>(c);
}

template <class Stored, class Number>
__device__ __forceinline__ void write_quad(char *d, int64_t stride, const Quad<Number> &numbers,
                                           int count) {
    Quad<Stored> stored;
#pragma unroll
    for (int i = 0; i < QUAD; i++) stored.values[i] = Stored(numbers.values[i]);
    if (count == QUAD && stride == sizeof(Stored) &&
        reinterpret_cast<uintptr_t>(d) % alignof(Quad<Stored>) == 0) {
        write(d, stored);
        return;
    }
#pragma unroll
    for (int i = 0; i < QUAD; i++) {
        if (i < count) write(d + i * stride, stored.values[i]);
    }
}

template <class Number, class Sum>
__device__ __forceinline__ void finish_quad_in(const Epilogue &epilogue, const Quad<Sum> &sums,
                                               const char *c, char *d, int count) {
    Quad<Number> numbers;
#pragma unroll
    for (int i = 0; i < QUAD; i++)
        numbers.values[i] = scaled(epilogue.alpha, Number(sums.values[i]));
    if (epilogue.c.data) {
#pragma unroll
        for (int i = 0; i < QUAD; i++) {
            if (i >= count) break;
            const char *addend = c + i * epilogue.c.column_stride;
            numbers.values[i] +=
                scaled(epilogue.beta, read_addend<Number>(addend, epilogue.c.type));
        }
    }
    const int64_t stride = epilogue.d.column_stride;
    if constexpr (std::is_same_v<Number, float>) {
        if (epilogue.d.type == TYPE_F16) return write_quad<half>(d, stride, numbers, count);
        if (epilogue.d.type == TYPE_BF16) return write_quad<nv_bfloat16>(d, stride, numbers, count);
    }
    write_quad<Number>(d, stride, numbers, count);
}

// Finishes the first `count` of four sums. `c` and `d` are the addresses of the first.
template <class Sum>
__device__ __forceinline__ void finish_quad(const Epilogue &epilogue, const Quad<Sum> &sums,
                                            const char *c, char *d, int count) {
    if constexpr (sizeof(Sum) == 8) {
        finish_quad_in<Sum>(epilogue, sums, c, d, count);
    } else if constexpr (std::is_integral_v<Sum>) {
        if (epilogue.type == TYPE_I32) return finish_quad_in<uint32_t>(epilogue, sums, c, d, count);
        finish_quad_in<float>(epilogue, reinterpret_cast<const Quad<int32_t> &>(sums), c, d, count);
    } else {
        finish_quad_in<float>(epilogue, sums, c, d, count);
    }
}
