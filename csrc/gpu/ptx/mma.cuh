// The warp-wide 8-bit product. The WMMA API has no uint8 x int8, and no shape this deep.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/ptx/cp_async.cuh"

namespace ptx {

// Loads four matrices of 8 rows x 16 bytes. Lane i gives the address of row i % 8 of matrix i / 8.
__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

#define WITH_BYTE_TYPES(A, B, INSTRUCTION)                                                         \
    if constexpr (std::is_signed_v<A> && std::is_signed_v<B>) INSTRUCTION("s8.s8");                \
    if constexpr (std::is_signed_v<A> && !std::is_signed_v<B>) INSTRUCTION("s8.u8");               \
    if constexpr (!std::is_signed_v<A> && std::is_signed_v<B>) INSTRUCTION("u8.s8");               \
    if constexpr (!std::is_signed_v<A> && !std::is_signed_v<B>) INSTRUCTION("u8.u8")

// sum (16 x 8) += a (16 x 32) * b (32 x 8). Lane i holds columns 2 * (i % 4) and the next, of rows
// i / 4 and i / 4 + 8.
template <class A, class B>
__device__ __forceinline__ void multiply_bytes(int32_t (&sum)[4], const uint32_t (&a)[4],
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

} // namespace ptx
