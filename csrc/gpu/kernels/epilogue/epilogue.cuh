// The epilogue, d = alpha * sum + beta * c, for a few neighbours in the result.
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
template <class Number, class Action>
__device__ __forceinline__ void with_stored_type(Type type, const Action &act) {
    if constexpr (std::is_same_v<Number, float>) {
        if (type == TYPE_F16) return act(half());
        if (type == TYPE_BF16) return act(nv_bfloat16());
    }
    act(Number());
}

// Neighbours along a row or a column: the addresses of the first, and how many lie in the result.
struct ResultRun {
    const char *c;
    char *d;
    int64_t c_stride, d_stride;
    int count;
};

template <class Stored, class Number, int COUNT>
__device__ __forceinline__ void add_addends(Vector<Number, COUNT> &numbers, Scalar beta,
                                            const ResultRun &run) {
    Stored addends[COUNT]; // all loaded before any is used
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        addends[i] = i < run.count ? read_global<Stored>(run.c + i * run.c_stride) : Stored();
#pragma unroll
    for (int i = 0; i < COUNT; i++) numbers.values[i] += scaled(beta, Number(addends[i]));
}

template <class Stored, class Number, int COUNT>
__device__ __forceinline__ void write_results(const Vector<Number, COUNT> &numbers,
                                              const ResultRun &run) {
    Vector<Stored, COUNT> stored;
#pragma unroll
    for (int i = 0; i < COUNT; i++) stored.values[i] = Stored(numbers.values[i]);
    if (COUNT == QUAD && run.count >= QUAD && run.d_stride == sizeof(Stored) &&
        reinterpret_cast<uintptr_t>(run.d) % alignof(Quad<Stored>) == 0) {
        write_global(run.d, stored);
        return;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if (i < run.count) write_global(run.d + i * run.d_stride, stored.values[i]);
    }
}

template <class Number, class Sum, int COUNT>
__device__ __forceinline__ void
finish_run_in(const Epilogue &epilogue, const Vector<Sum, COUNT> &sums, const ResultRun &run) {
    Vector<Number, COUNT> numbers;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        numbers.values[i] = scaled(epilogue.alpha, Number(sums.values[i]));
    if (epilogue.c.data) {
        with_stored_type<Number>(epilogue.c.type, [&](auto stored) {
            add_addends<decltype(stored)>(numbers, epilogue.beta, run);
        });
    }
    with_stored_type<Number>(epilogue.d.type,
                             [&](auto stored) { write_results<decltype(stored)>(numbers, run); });
}

template <class Sum, int COUNT>
__device__ __forceinline__ void finish_run(const Epilogue &epilogue, const Vector<Sum, COUNT> &sums,
                                           const ResultRun &run) {
    if constexpr (sizeof(Sum) == 8) {
        finish_run_in<Sum>(epilogue, sums, run);
    } else if constexpr (std::is_integral_v<Sum>) {
        if (epilogue.type == TYPE_I32) return finish_run_in<uint32_t>(epilogue, sums, run);
        finish_run_in<float>(epilogue, reinterpret_cast<const Vector<int32_t, COUNT> &>(sums), run);
    } else {
        finish_run_in<float>(epilogue, sums, run);
    }
}
