// Types and layouts differ only in the tensor-core instruction, so they are a branch around the
// inner loop, and not an instantiation of the whole kernel.
#pragma once

#include "gpu/kernels/sm90/block.cuh"
#include "gpu/ptx/wgmma.cuh"

template <Type A, Type B, Major A_MAJOR = K_MAJOR, Major B_MAJOR = K_MAJOR, bool IN_HALF = false>
struct Instruction {
    static constexpr int NUMBER = instruction_number(A, B, A_MAJOR, B_MAJOR);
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

#define CASE(...)                                                                                  \
    case Instruction<__VA_ARGS__>::NUMBER: return act(Instruction<__VA_ARGS__>())
#define EVERY_LAYOUT(T, IN_HALF)                                                                   \
    CASE(T, T, K_MAJOR, K_MAJOR, IN_HALF);                                                         \
    CASE(T, T, K_MAJOR, MN_MAJOR, IN_HALF);                                                        \
    CASE(T, T, MN_MAJOR, K_MAJOR, IN_HALF);                                                        \
    CASE(T, T, MN_MAJOR, MN_MAJOR, IN_HALF)
// Bytes that have scales are all of the first type.
#define OTHER_CASE(...)                                                                            \
    case Instruction<__VA_ARGS__>::NUMBER:                                                         \
        if constexpr (EPILOGUE == EPILOGUE_LINEAR) return act(Instruction<__VA_ARGS__>());         \
        __builtin_unreachable()
#define EVERY_PAIRING(T, U)                                                                        \
    CASE(T, T);                                                                                    \
    OTHER_CASE(T, U);                                                                              \
    OTHER_CASE(U, T);                                                                              \
    OTHER_CASE(U, U)

// Calls `act` with the Instruction that has this number.
template <Mainloop MAINLOOP, EpilogueClass EPILOGUE, class Action>
__device__ __forceinline__ void with_instruction(int number, const Action &act) {
    if constexpr (MAINLOOP == Mainloop::BLOCK_SCALED) {
        act(Instruction<TYPE_E4M3, TYPE_E4M3>());
    } else if constexpr (EPILOGUE == EPILOGUE_REDUCING) {
        switch (number) {
            EVERY_LAYOUT(TYPE_F16, false);
            EVERY_LAYOUT(TYPE_BF16, false);
            CASE(TYPE_I8, TYPE_I8);
            CASE(TYPE_U8, TYPE_U8);
        default: __builtin_unreachable();
        }
    } else if constexpr (MAINLOOP == Mainloop::PROMOTED) {
        switch (number) {
            EVERY_PAIRING(TYPE_E4M3, TYPE_E5M2);
        default: __builtin_unreachable();
        }
    } else if constexpr (MAINLOOP == Mainloop::IN_HALF) {
        switch (number) {
            EVERY_LAYOUT(TYPE_F16, true);
        default: __builtin_unreachable();
        }
    } else if constexpr (MAINLOOP == Mainloop::OF_RESIDUES ||
                         (MAINLOOP == Mainloop::OF_DIGITS && !IS_CUDA_12)) { // which would spill
        act(Instruction<TYPE_I8, TYPE_I8>());
    } else if constexpr (MAINLOOP == Mainloop::OF_COMPONENTS) {
        switch (number) {
            EVERY_LAYOUT(TYPE_F16, false);
            EVERY_LAYOUT(TYPE_BF16, false);
        default: __builtin_unreachable();
        }
    } else {
        switch (number) {
            EVERY_LAYOUT(TYPE_F16, false);
            EVERY_LAYOUT(TYPE_BF16, false);
            EVERY_PAIRING(TYPE_I8, TYPE_U8);
            CASE(TYPE_TF32, TYPE_TF32);
        default: __builtin_unreachable();
        }
    }
}

#undef EVERY_PAIRING
#undef OTHER_CASE
#undef EVERY_LAYOUT
#undef CASE
