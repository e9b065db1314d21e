// Warp-wide products over 32 bytes of K. The WMMA API has no uint8 x int8, and no shape this deep.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "gpu/ptx/shared.cuh"

namespace ptx {

#define WITH_BYTE_TYPES(A, B, INSTRUCTION)                                                         \
    if constexpr (std::is_signed_v<A> && std::is_signed_v<B>) INSTRUCTION("s8.s8");                \
    if constexpr (std::is_signed_v<A> && !std::is_signed_v<B>) INSTRUCTION("s8.u8");               \
    if constexpr (!std::is_signed_v<A> && std::is_signed_v<B>) INSTRUCTION("u8.s8");               \
    if constexpr (!std::is_signed_v<A> && !std::is_signed_v<B>) INSTRUCTION("u8.u8")

// sum (16 x 8) += a (16 x 32) * b (32 x 8). Lane i holds columns 2 * (i % 4) and the next, of rows
// i / 4 and i / 4 + 8.
template <class A, class B>
__device__ __forceinline__ void mma_sync(int32_t (&sum)[4], const uint32_t (&a)[4],
                                         const uint32_t *b) {
#if __CUDA_ARCH__ >= 800
#define WHOLE(types)                                                                               \
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 "                            \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                 : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    WITH_BYTE_TYPES(A, B, WHOLE);
#undef WHOLE
#else
    // Turing's instruction does half the rows and half of K, on the same registers.
#define QUARTER(types)                                                                             \
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 "                             \
                 "{%0, %1}, {%2}, {%3}, {%0, %1};"                                                 \
                 : "+r"(sum[i % 2 * 2]), "+r"(sum[i % 2 * 2 + 1])                                  \
                 : "r"(a[i]), "r"(b[i / 2]))
#pragma unroll
    for (int i = 0; i < 4; i++) {
        WITH_BYTE_TYPES(A, B, QUARTER);
    }
#undef QUARTER
#endif
}

#undef WITH_BYTE_TYPES

// The same for float16 and bfloat16, 16 deep, and for tf32, 8 deep.
template <class A, class B>
__device__ __forceinline__ void mma_sync(float (&sum)[4], const uint32_t (&a)[4],
                                         const uint32_t *b) {
#define WHOLE(depth, types)                                                                        \
    asm volatile("mma.sync.aligned.m16n8k" depth ".row.col.f32." types ".f32 "                     \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (std::is_same_v<A, half>) {
#if __CUDA_ARCH__ >= 800
        WHOLE("16", "f16.f16");
#else
#pragma unroll
        for (int i = 0; i < 2; i++) { // Turing's instruction is half as deep
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                         : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                         : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
        }
#endif
    } else if constexpr (sizeof(A) == 2) {
        WHOLE("16", "bf16.bf16");
    }
    if constexpr (sizeof(A) == 4) WHOLE("8", "tf32.tf32");
#undef WHOLE
}

// The same for float64, 4 deep. Before Hopper, the instruction has 8 rows.
__device__ __forceinline__ void mma_sync(double (&sum)[4], const double (&a)[2], double b) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+d"(sum[0]), "+d"(sum[1]), "+d"(sum[2]), "+d"(sum[3])
                 : "d"(a[0]), "d"(a[1]), "d"(b));
#else
#pragma unroll
    for (int i = 0; i < 2; i++) {
        asm volatile(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sum[2 * i]), "+d"(sum[2 * i + 1])
            : "d"(a[i]), "d"(b));
    }
#endif
}

} // namespace ptx
