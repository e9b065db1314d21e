// Reading and writing one element whose type is known only at run time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <type_traits>

#include "gpu/kernels/kernels.h"

template <class T> __device__ __forceinline__ T read(const char *at) {
    return *reinterpret_cast<const T *>(at);
}

template <class T> __device__ __forceinline__ void write(char *at, T value) {
    *reinterpret_cast<T *>(at) = value;
}

// Where the compiler cannot tell that an address is in global memory, and would use a slower
// access.
template <class T> __device__ __forceinline__ T read_global(const char *at) {
    __builtin_assume(__isGlobal(at));
    return read<T>(at);
}

template <class T> __device__ __forceinline__ void write_global(char *at, T value) {
    __builtin_assume(__isGlobal(at));
    write(at, value);
}

template <class Number> __device__ __forceinline__ Number read_as(const char *at, Type type) {
    switch (type) {
    case TYPE_BOOL: return Number(read<uint8_t>(at) != 0);
    case TYPE_I8: return Number(read<int8_t>(at));
    case TYPE_U8: return Number(read<uint8_t>(at));
    case TYPE_I16: return Number(read<int16_t>(at));
    case TYPE_U16: return Number(read<uint16_t>(at));
    case TYPE_I32: return Number(read<int32_t>(at));
    case TYPE_U32: return Number(read<uint32_t>(at));
    case TYPE_I64: return Number(read<int64_t>(at));
    case TYPE_U64: return Number(read<uint64_t>(at));
    case TYPE_E4M3: return Number(float(read<__nv_fp8_e4m3>(at)));
    case TYPE_E5M2: return Number(float(read<__nv_fp8_e5m2>(at)));
    case TYPE_F16: return Number(float(read<half>(at)));
    case TYPE_BF16: return Number(float(read<nv_bfloat16>(at)));
    case TYPE_TF32:
    case TYPE_F32: return Number(read<float>(at));
    default: return Number(read<double>(at));
    }
}

// The integer part modulo 2^64. A float that no 64-bit integer holds gives what it does on the
// host.
template <class Number> __device__ __forceinline__ uint64_t integer_bits(Number value) {
    if constexpr (std::is_floating_point_v<Number>) {
        if (value >= Number(0x1p63) && value < Number(0x1p64)) return static_cast<uint64_t>(value);
        return fabs(value) < Number(0x1p63) ? static_cast<int64_t>(value) : INT64_MIN;
    } else {
        return value;
    }
}

// To nearest, ties to even, as TMA rounds.
__device__ __forceinline__ uint32_t rounded_to_tf32(float value) {
    constexpr uint32_t DROPPED = (1 << 13) - 1;
    const uint32_t bits = __float_as_uint(value);
    return (isnan(value) ? INT32_MAX : bits + DROPPED / 2 + (bits >> 13 & 1)) & ~DROPPED;
}

// An inexact float32 is made odd, so that the two roundings give what one would.
__device__ __forceinline__ uint32_t rounded_to_tf32(double value) {
    const float chopped = __double2float_rz(value);
    return rounded_to_tf32(__uint_as_float(__float_as_uint(chopped) | (chopped != value)));
}

// Calls `act` with a function that gives a number's bits as an element of `type`, rounded once, in
// the low end of a uint64_t.
template <class Number, class Action>
__device__ __forceinline__ auto with_encoder(Type type, const Action &act) {
    using Real = std::conditional_t<std::is_same_v<Number, float>, float, double>;
#define ENCODE(bits) return act([](Number value) -> uint64_t { return bits; })
    switch (type) {
    case TYPE_BOOL: ENCODE(value != 0);
    case TYPE_E4M3: ENCODE(__nv_cvt_double_to_fp8(double(value), __NV_NOSAT, __NV_E4M3));
    case TYPE_E5M2: ENCODE(__nv_cvt_double_to_fp8(double(value), __NV_NOSAT, __NV_E5M2));
    case TYPE_F16: ENCODE(__half_as_ushort(half(Real(value))));
    case TYPE_BF16: ENCODE(__bfloat16_as_ushort(nv_bfloat16(Real(value))));
    case TYPE_TF32: ENCODE(rounded_to_tf32(Real(value)));
    case TYPE_F32: ENCODE(__float_as_uint(float(value)));
    case TYPE_F64: ENCODE(__double_as_longlong(double(value)));
    default: ENCODE(integer_bits(value));
    }
#undef ENCODE
}

template <class Number> __device__ __forceinline__ uint64_t encode_as(Number value, Type type) {
    return with_encoder<Number>(type, [&](auto encode) { return encode(value); });
}
