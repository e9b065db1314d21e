// Shared memory as PTX sees it, and the warp-wide moves between it and tensor cores' registers.
#pragma once

#include <cstdint>

namespace ptx {

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// For a value that is the same in every lane. The compiler then knows that, and keeps it in a
// register instead of working it out again at each use.
__device__ __forceinline__ uint32_t uniform(uint32_t value) { return __shfl_sync(~0U, value, 0); }

// The same for any value, even one that ptxas could work out from constants and special registers.
// It would do that in every step of a loop, to save the register. The whole warp calls this.
__device__ __forceinline__ uint32_t held(uint32_t value) {
    return __shfl_sync(~0U, value, threadIdx.x);
}

// These move four matrices of 8 rows x 16 bytes. Lane i gives the address of row i % 8 of matrix
// i / 8, and holds word i % 4 of row i / 4 of each.
__device__ __forceinline__ void ldmatrix(uint32_t (&to)[4], uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
}

__device__ __forceinline__ void ldmatrix_trans(uint32_t (&to)[4], uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
}

__device__ __forceinline__ void stmatrix(uint32_t row, const uint32_t *from) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
}

__device__ __forceinline__ void store_two_words(uint32_t address, const uint32_t *from) {
    asm volatile("st.shared.v2.u32 [%0], {%1, %2};" ::"r"(address), "r"(from[0]), "r"(from[1])
                 : "memory");
}

__device__ __forceinline__ void store_four_words(uint32_t address, const uint32_t *from) {
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(from[0]),
                 "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
}

__device__ __forceinline__ void load_two_words(uint32_t *to, uint32_t address) {
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(address)
                 : "memory");
}

__device__ __forceinline__ uint32_t load_word(uint32_t address) {
    uint32_t word;
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
    return word;
}

} // namespace ptx
