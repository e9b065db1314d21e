// Reading operands of any type that a sum holds. Loading and converting are separate, so that many
// loads can be on their way before the first is needed.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"

// Holds one stored number in its low end.
template <class Sum> using Bits = std::conditional_t<sizeof(Sum) == 8, uint64_t, uint32_t>;

// Calls `act` with an unsigned integer of that size.
template <class Sum, class Action>
__device__ __forceinline__ void with_size(int size, const Action &act) {
    if (size == sizeof(Sum)) return act(Bits<Sum>());
    if (size == 2) return act(uint16_t());
    if (sizeof(Sum) == 4 || size == 1) return act(uint8_t());
    act(uint32_t());
}

template <class Stored, class Word> __device__ __forceinline__ auto decode(Word bits) {
    if constexpr (std::is_same_v<Stored, double>) {
        return __longlong_as_double(bits);
    } else if constexpr (std::is_same_v<Stored, float>) {
        return __uint_as_float(bits);
    } else if constexpr (std::is_same_v<Stored, half>) {
        return __half2float(__ushort_as_half(bits));
    } else if constexpr (std::is_same_v<Stored, nv_bfloat16>) {
        return __uint_as_float(bits << 16);
    } else if constexpr (std::is_same_v<Stored, __nv_fp8_e5m2>) {
        return decode<half>(bits << 8);
    } else if constexpr (std::is_same_v<Stored, __nv_fp8_e4m3>) {
        return __half2float(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3));
    } else {
        return Stored(bits);
    }
}

template <class Sum> __device__ __forceinline__ Bits<Sum> bits_of(Sum x) {
    if constexpr (std::is_same_v<Sum, double>) {
        return __double_as_longlong(x);
    } else if constexpr (std::is_same_v<Sum, float>) {
        return __float_as_uint(x);
    } else {
        return x;
    }
}

// Leaves the bits of a Sum in each. Of a complex type, the numbers are its parts. Zero bits are a
// zero in every type.
template <class Sum, int COUNT>
__device__ __forceinline__ void widen(Bits<Sum> (&numbers)[COUNT], Type type, int size) {
    const auto from = [&](auto zero) {
#pragma unroll
        for (Bits<Sum> &number : numbers) number = bits_of(Sum(decode<decltype(zero)>(number)));
    };
    if (size == sizeof(Sum)) return;
    if constexpr (std::is_floating_point_v<Sum>) {
        if (sizeof(Sum) == 8 && type >= TYPE_TF32) return from(float());
        if (type == TYPE_F16) return from(half());
        if (type == TYPE_BF16) return from(nv_bfloat16());
        if (type == TYPE_E4M3) return from(__nv_fp8_e4m3());
        if (type == TYPE_E5M2) return from(__nv_fp8_e5m2());
    }
    if (type == TYPE_BOOL) return from(bool());
    if (type == TYPE_I8) return from(int8_t());
    if (type == TYPE_I16) return from(int16_t());
    if (sizeof(Sum) == 8 && type == TYPE_I32) return from(int32_t());
    from(uint32_t());
}

// A row of the kernel table for one of these kernels.
constexpr Kernel memory_bound_row(const char *name, Type sum, const Architecture *architecture,
                                  float rate) {
    Kernel row = {};
    row.name = name;
    row.backend = BACKEND_SIMT;
    row.algorithm = &DIRECT;
    row.operand_types = TYPE_BIT(sum);
    row.packed_type = TYPE_NONE;
    row.sum_type = sum;
    row.promotes = true;
    row.rate = rate;
    row.gpu.architecture = architecture;
    row.gpu.min_capability = 75;
    row.gpu.stages_per_step = 1;
    row.gpu.majors = K_MAJOR | MN_MAJOR;
    return row;
}
