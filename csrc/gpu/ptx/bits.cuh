// Bit operations that the compiler would not keep in one instruction.
#pragma once

#include <cstdint>

namespace ptx {

// (x & mask) ^ flipped
__device__ __forceinline__ uint32_t and_xor(uint32_t x, uint32_t mask, uint32_t flipped) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(x) : "r"(mask), "r"(flipped));
    return x;
}

// Each nibble of `selectors` names a byte of x. With 8 added, it asks for that byte's sign in all
// bits, which __byte_perm cannot.
__device__ __forceinline__ uint32_t prmt(uint32_t x, uint32_t selectors) {
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(x) : "r"(selectors));
    return x;
}

} // namespace ptx
