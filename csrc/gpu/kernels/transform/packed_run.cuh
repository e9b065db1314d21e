// A thread's few neighbours along one line of an array.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/vector.cuh"

// It is kept as words, since to take it apart would be to wait for its load.
template <class Stored, int COUNT> struct PackedRun {
    Vector<uint32_t, COUNT * sizeof(Stored) / sizeof(uint32_t)> words;

    __device__ Stored operator[](int i) const {
        return reinterpret_cast<const Stored *>(&words)[i];
    }

    // Zeros follow the `left` elements that the line still has.
    __device__ static PackedRun read(const char *from, int64_t stride, int64_t left) {
        if (stride == sizeof(Stored) && left >= COUNT &&
            reinterpret_cast<uintptr_t>(from) % GPU_ALIGNMENT == 0) {
            return read_global<PackedRun>(from);
        }
        Vector<Stored, COUNT> run;
#pragma unroll
        for (int i = 0; i < COUNT; i++, from += stride)
            run.values[i] = i < left ? read_global<Stored>(from) : Stored();
        return reinterpret_cast<const PackedRun &>(run);
    }
};
