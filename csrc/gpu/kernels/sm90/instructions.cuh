// Types and layouts differ only in the tensor-core instruction, so they are a branch around the
// inner loop, and not an instantiation of the whole kernel.
#pragma once

#include "gpu/kernels/sm90/block.cuh"
#include "gpu/ptx/wgmma.cuh"

template <Type A, Type B, Major A_MAJOR = K_MAJOR, Major B_MAJOR = K_MAJOR, bool IN_HALF = false>
struct Instruction {
    static constexpr int COMPONENTS = FLOAT_COMPONENTS(A); // if they are those of split floats

    // Starts one step of K, from the descriptors of two tiles.
    template <int ACCUMULATORS>
    __device__ static void start(uint32_t (&accumulators)[ACCUMULATORS], uint32_t a, uint32_t b,
                                 bool adds) {
        ptx::wgmma_fence();
        if constexpr (IN_HALF) {
            ptx::wgmma_mma_async_f16<A_MAJOR, B_MAJOR>(accumulators, a, b, adds);
        } else {
            ptx::wgmma_mma_async<A, B, A_MAJOR, B_MAJOR>(accumulators, a, b, adds);
        }
        ptx::wgmma_commit_group();
    }
};

// Whether a plan can give the kernel such operands. Each instruction adds to the build's time.
template <class Shape>
constexpr __host__ __device__ bool takes_operands(Type a, Type b, Major a_major, Major b_major) {
    const bool is_byte = a != TYPE_F16 && a != TYPE_BF16 && a != TYPE_TF32;
    // Bytes that have scales are all of the first type, and a search's are all of one.
    const bool has_scales = Shape::EPILOGUE == EPILOGUE_FULL || Shape::RAGGED != RAGGED_NONE;
    if (is_byte && has_scales && (a != b || a == TYPE_U8 || a == TYPE_E5M2)) return false;
    if (Shape::EPILOGUE == EPILOGUE_REDUCING) return a == b && a != TYPE_TF32;
    if (Shape::RAGGED == RAGGED_K) return a_major == MN_MAJOR && b_major == MN_MAJOR;
    if (Shape::RAGGED == RAGGED_ROWS && a_major == MN_MAJOR) return false;
    if (Shape::MAINLOOP == Mainloop::IN_HALF) return a == TYPE_F16;
    if (Shape::MAINLOOP == Mainloop::OF_COMPONENTS) return a == TYPE_F16 || a == TYPE_BF16;
    return Shape::IS_OF_FLOAT8 ? is_byte : !(is_byte && Shape::PAIRS);
}

#define CASE(A, B, A_MAJOR, B_MAJOR)                                                               \
    case instruction_number(A, B, A_MAJOR, B_MAJOR):                                               \
        if constexpr (takes_operands<Shape>(A, B, A_MAJOR, B_MAJOR))                               \
            return act(                                                                            \
                Instruction<A, B, A_MAJOR, B_MAJOR, Shape::MAINLOOP == Mainloop::IN_HALF>());      \
        __builtin_unreachable()
#define EVERY_LAYOUT(T)                                                                            \
    CASE(T, T, K_MAJOR, K_MAJOR);                                                                  \
    CASE(T, T, K_MAJOR, MN_MAJOR);                                                                 \
    CASE(T, T, MN_MAJOR, K_MAJOR);                                                                 \
    CASE(T, T, MN_MAJOR, MN_MAJOR)
#define EVERY_PAIRING(T, U)                                                                        \
    CASE(T, T, K_MAJOR, K_MAJOR);                                                                  \
    CASE(T, U, K_MAJOR, K_MAJOR);                                                                  \
    CASE(U, T, K_MAJOR, K_MAJOR);                                                                  \
    CASE(U, U, K_MAJOR, K_MAJOR)

// Calls `act` with the Instruction that has this number.
template <class Shape, class Action>
__device__ __forceinline__ void with_instruction(int number, const Action &act) {
    constexpr Mainloop MAINLOOP = Shape::MAINLOOP;
    constexpr Type BYTE = Shape::IS_OF_FLOAT8 ? TYPE_E4M3 : TYPE_I8,
                   OTHER_BYTE = Shape::IS_OF_FLOAT8 ? TYPE_E5M2 : TYPE_U8;
    if constexpr (MAINLOOP == Mainloop::BLOCK_SCALED || MAINLOOP == Mainloop::OF_RESIDUES ||
                  (MAINLOOP == Mainloop::OF_DIGITS && !IS_CUDA_12)) { // which would spill
        act(Instruction<BYTE, BYTE>());
    } else {
        switch (number) {
            EVERY_LAYOUT(TYPE_F16);
            EVERY_LAYOUT(TYPE_BF16);
            EVERY_PAIRING(BYTE, OTHER_BYTE);
            CASE(TYPE_TF32, TYPE_TF32, K_MAJOR, K_MAJOR);
        default: __builtin_unreachable();
        }
    }
}

#undef EVERY_PAIRING
#undef EVERY_LAYOUT
#undef CASE
