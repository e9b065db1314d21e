// Hopper's tensor-core instruction: a warpgroup multiplies 64 rows by N columns, 32 bytes of K at a
// time, from shared memory, in the background.
#pragma once

#include <cuda_fp16.h>

#include <type_traits>

#include "gpu/kernels/kernels.h"
#include "gpu/ptx/in_place.cuh"
#include "gpu/ptx/shared.cuh"

namespace ptx {

constexpr int DESCRIPTOR_UNIT = 16; // bytes

// The low word of a tile's descriptor: its address, and the distance between the 64 x 64 boxes of
// an MN-major tile.
__device__ __forceinline__ uint32_t describe_tile(uint32_t address) {
    constexpr uint32_t BOX_BYTES = 64 * 128;
    return address % (1 << 18) / DESCRIPTOR_UNIT | BOX_BYTES / DESCRIPTOR_UNIT << 16;
}

// Products are issued between wgmma_fence and wgmma_commit_group, which makes them a group.
__device__ __forceinline__ void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int NEWEST> __device__ __forceinline__ void wgmma_wait_group() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(NEWEST) : "memory");
}

// The compiler must have worked them out by here, and cannot use them before.
template <int COUNT> __device__ __forceinline__ void settle(uint32_t (&words)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(words[i])::"memory");
}

// After this the accumulators may be read: the compiler cannot move a read of them above it.
template <int COUNT>
__device__ __forceinline__ void wait_for_accumulators(uint32_t (&accumulators)[COUNT]) {
    wgmma_wait_group<0>();
    settle(accumulators);
}

// `Pair` is half2 or nv_bfloat162. Volatile, or the compiler would round every sum, in both ways,
// before the loop that stores them.
template <class Pair>
__device__ __forceinline__ uint32_t cvt_pair(uint32_t first, uint32_t second) {
    uint32_t pair;
    if constexpr (std::is_same_v<Pair, half2>) {
        asm volatile("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "r"(first), "r"(second));
    } else {
        asm volatile("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "r"(first), "r"(second));
    }
    return pair;
}

// The instruction names each of its N / 2 registers, so each width needs its own text.
// clang-format off
#define NAMES_16 "%3,%4,%5,%6,%7,%8,%9,%10"
#define NAMES_32 NAMES_16 ",%11,%12,%13,%14,%15,%16,%17,%18"
#define NAMES_48 NAMES_32 ",%19,%20,%21,%22,%23,%24,%25,%26"
#define NAMES_64 NAMES_48 ",%27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_80 NAMES_64 ",%35,%36,%37,%38,%39,%40,%41,%42"
#define NAMES_96 NAMES_80 ",%43,%44,%45,%46,%47,%48,%49,%50"
#define NAMES_112 NAMES_96 ",%51,%52,%53,%54,%55,%56,%57,%58"
#define NAMES_128 NAMES_112 ",%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_144 NAMES_128 ",%67,%68,%69,%70,%71,%72,%73,%74"
#define NAMES_160 NAMES_144 ",%75,%76,%77,%78,%79,%80,%81,%82"
#define NAMES_176 NAMES_160 ",%83,%84,%85,%86,%87,%88,%89,%90"
#define NAMES_192 NAMES_176 ",%91,%92,%93,%94,%95,%96,%97,%98"
#define NAMES_208 NAMES_192 ",%99,%100,%101,%102,%103,%104,%105,%106"
#define NAMES_224 NAMES_208 ",%107,%108,%109,%110,%111,%112,%113,%114"
#define NAMES_240 NAMES_224 ",%115,%116,%117,%118,%119,%120,%121,%122"
#define NAMES_256 NAMES_240 ",%123,%124,%125,%126,%127,%128,%129,%130"
#define EIGHT(i) "+r"(accumulators[i]), "+r"(accumulators[(i) + 1]), "+r"(accumulators[(i) + 2]), "+r"(accumulators[(i) + 3]), \
                 "+r"(accumulators[(i) + 4]), "+r"(accumulators[(i) + 5]), "+r"(accumulators[(i) + 6]), "+r"(accumulators[(i) + 7])
#define OPERANDS_16 EIGHT(0)
#define OPERANDS_32 OPERANDS_16, EIGHT(8)
#define OPERANDS_48 OPERANDS_32, EIGHT(16)
#define OPERANDS_64 OPERANDS_48, EIGHT(24)
#define OPERANDS_80 OPERANDS_64, EIGHT(32)
#define OPERANDS_96 OPERANDS_80, EIGHT(40)
#define OPERANDS_112 OPERANDS_96, EIGHT(48)
#define OPERANDS_128 OPERANDS_112, EIGHT(56)
#define OPERANDS_144 OPERANDS_128, EIGHT(64)
#define OPERANDS_160 OPERANDS_144, EIGHT(72)
#define OPERANDS_176 OPERANDS_160, EIGHT(80)
#define OPERANDS_192 OPERANDS_176, EIGHT(88)
#define OPERANDS_208 OPERANDS_192, EIGHT(96)
#define OPERANDS_224 OPERANDS_208, EIGHT(104)
#define OPERANDS_240 OPERANDS_224, EIGHT(112)
#define OPERANDS_256 OPERANDS_240, EIGHT(120)

// The descriptor's high word: the 128-byte swizzle, and 1024 bytes from 8 lines to the next 8.
#define SWIZZLED "0x40000040"

// 32 bytes of K further on is along the line in a K-major tile, and 16 lines down in an MN-major one.
#define NEXT_K_BLOCK_0 "2"
#define NEXT_K_BLOCK_1 "128"

#define K_BLOCK(N, shape_and_types, adds, modifiers, a_is_mn, b_is_mn)                               \
    "mov.b64 a, {%0, " SWIZZLED "}; mov.b64 b, {%1, " SWIZZLED "};"                                \
    "wgmma.mma_async.sync.aligned.m64n" shape_and_types " {" NAMES_##N "}, a, b, " adds modifiers ";" \
    "add.u32 %0, %0, " NEXT_K_BLOCK_##a_is_mn "; add.u32 %1, %1, " NEXT_K_BLOCK_##b_is_mn ";"

// Four k-blocks share a statement, because the compiler takes long over each with this many operands.
// The inputs pose as outputs, so that their numbers do not depend on the width.
#define STEP(N, condition, shape_and_types, modifiers, a_is_mn, b_is_mn)                           \
    if constexpr (condition)                                                                       \
        asm volatile("{.reg .b64 a, b; .reg .pred adds; setp.ne.b32 adds, %2, 0;"                  \
                     K_BLOCK(N, shape_and_types, "adds", modifiers, a_is_mn, b_is_mn)                \
                     K_BLOCK(N, shape_and_types, "1", modifiers, a_is_mn, b_is_mn)                   \
                     K_BLOCK(N, shape_and_types, "1", modifiers, a_is_mn, b_is_mn)                   \
                     K_BLOCK(N, shape_and_types, "1", modifiers, a_is_mn, b_is_mn) "}"               \
                     : "+r"(a), "+r"(b), "+r"(adds), OPERANDS_##N)

#define ISSUE(N, condition, shape_and_types, modifiers) STEP(N, condition, shape_and_types, modifiers, 0, 0)

#define ISSUE_IN_LAYOUT(N, is_type, shape_and_types, a_is_mn, b_is_mn)                                \
    STEP(N, (is_type) && (A_MAJOR == MN_MAJOR) == (a_is_mn) && (B_MAJOR == MN_MAJOR) == (b_is_mn), \
         shape_and_types, ", 1, 1, " #a_is_mn ", " #b_is_mn, a_is_mn, b_is_mn)

#define ISSUE_IN_ANY_LAYOUT(N, is_type, shape_and_types)                                              \
    ISSUE_IN_LAYOUT(N, is_type, shape_and_types, 0, 0);                                               \
    ISSUE_IN_LAYOUT(N, is_type, shape_and_types, 0, 1);                                               \
    ISSUE_IN_LAYOUT(N, is_type, shape_and_types, 1, 0);                                               \
    ISSUE_IN_LAYOUT(N, is_type, shape_and_types, 1, 1)

// accumulators = a * b + (adds ? accumulators : 0), over 128 bytes of K.
// Of each 8 columns, lane i of warp w holds columns 2 * (i % 4) and the next: two accumulators of row
// 16 * w + i / 4, then two of the row 8 below. They are float32 or int32.
#define DEFINE_WIDTH(N)                                                                            \
    template <Type A, Type B, Major A_MAJOR, Major B_MAJOR>                                        \
    __device__ __forceinline__ void wgmma_mma_async(uint32_t (&accumulators)[(N) / 2], uint32_t a,          \
                                                   uint32_t b, int adds) {                         \
        ISSUE_IN_ANY_LAYOUT(N, A == TYPE_F16, #N "k16.f32.f16.f16");                                       \
        ISSUE_IN_ANY_LAYOUT(N, A == TYPE_BF16, #N "k16.f32.bf16.bf16");                                    \
        ISSUE(N, A == TYPE_TF32, #N "k8.f32.tf32.tf32", ", 1, 1");                                    \
        ISSUE(N, A == TYPE_I8 && B == TYPE_I8, #N "k32.s32.s8.s8", "");                               \
        ISSUE(N, A == TYPE_I8 && B == TYPE_U8, #N "k32.s32.s8.u8", "");                               \
        ISSUE(N, A == TYPE_U8 && B == TYPE_I8, #N "k32.s32.u8.s8", "");                               \
        ISSUE(N, A == TYPE_U8 && B == TYPE_U8, #N "k32.s32.u8.u8", "");                               \
        ISSUE(N, A == TYPE_E4M3 && B == TYPE_E4M3, #N "k32.f32.e4m3.e4m3", ", 1, 1");                 \
        ISSUE(N, A == TYPE_E4M3 && B == TYPE_E5M2, #N "k32.f32.e4m3.e5m2", ", 1, 1");                 \
        ISSUE(N, A == TYPE_E5M2 && B == TYPE_E4M3, #N "k32.f32.e5m2.e4m3", ", 1, 1");                 \
        ISSUE(N, A == TYPE_E5M2 && B == TYPE_E5M2, #N "k32.f32.e5m2.e5m2", ", 1, 1");                 \
    }

DEFINE_WIDTH(16)  DEFINE_WIDTH(32)  DEFINE_WIDTH(64)  DEFINE_WIDTH(96)
DEFINE_WIDTH(128) DEFINE_WIDTH(144) DEFINE_WIDTH(160) DEFINE_WIDTH(176)
DEFINE_WIDTH(192) DEFINE_WIDTH(208) DEFINE_WIDTH(224) DEFINE_WIDTH(240)
DEFINE_WIDTH(256) DEFINE_WIDTH(80)

// The same for float16 accumulators, two to a register, which take the registers of half the width.
#define DEFINE_WIDTH_IN_HALF(N, HALF_N)                                                            \
    template <Major A_MAJOR, Major B_MAJOR>                                                        \
    __device__ __forceinline__ void wgmma_mma_async_f16(uint32_t (&accumulators)[(N) / 4], uint32_t a,  \
                                                           uint32_t b, int adds) {                 \
        ISSUE_IN_ANY_LAYOUT(HALF_N, true, #N "k16.f16.f16.f16");                                   \
    }

DEFINE_WIDTH_IN_HALF(64, 32)
DEFINE_WIDTH_IN_HALF(256, 128)

// One k-block of 16, whose a is in registers, as for mma.sync.
#define ISSUE_FROM_REGISTERS(N, types, names_of_a)                                                 \
    asm volatile("{.reg .b64 b; .reg .pred adds; setp.ne.b32 adds, %2, 0; mov.b64 b, {%0, %1};"    \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." types " {" NAMES_##N "}, {"     \
                 names_of_a "}, b, adds, 1, 1, 0;}"                                                \
                 : "+r"(b), "+r"(swizzled), "+r"(adds), OPERANDS_##N                               \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))

#define DEFINE_WIDTH_FROM_REGISTERS(N, names_of_a)                                                 \
    template <class Element>                                                                       \
    __device__ __forceinline__ void wgmma_mma_async(uint32_t (&accumulators)[(N) / 2],             \
                                                    const uint32_t (&a)[4], uint32_t b, int adds) { \
        uint32_t swizzled = 0x40000040;                                                            \
        if constexpr (std::is_same_v<Element, half>) ISSUE_FROM_REGISTERS(N, "f16.f16", names_of_a);    \
        if constexpr (!std::is_same_v<Element, half>) ISSUE_FROM_REGISTERS(N, "bf16.bf16", names_of_a); \
    }

DEFINE_WIDTH_FROM_REGISTERS(16, "%11,%12,%13,%14")
DEFINE_WIDTH_FROM_REGISTERS(32, "%19,%20,%21,%22")
DEFINE_WIDTH_FROM_REGISTERS(64, "%35,%36,%37,%38")
DEFINE_WIDTH_FROM_REGISTERS(128, "%67,%68,%69,%70")
DEFINE_WIDTH_FROM_REGISTERS(256, "%131,%132,%133,%134")
// clang-format on

} // namespace ptx
