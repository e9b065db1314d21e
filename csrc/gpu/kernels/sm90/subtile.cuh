// Results pass through shared memory a subtile at a time: a consumer's 64 rows, 128 bytes of each.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/ptx/cluster.cuh"

// A row of a tile is this many subtiles. Where it does not divide evenly, the last subtile overlaps
// the one before it, since it must not reach into the next tile.
template <int WIDTH, bool HALVES> struct Subtiles {
    static constexpr int COLUMNS = LINE_BYTES / (HALVES ? 2 : 4);
    static constexpr int COUNT = WIDTH < COLUMNS ? 0 : ceil_div(WIDTH, COLUMNS);

    __device__ static constexpr int first_column(int subtile) {
        return subtile == COUNT - 1 ? WIDTH - COLUMNS : subtile * COLUMNS;
    }
    __device__ static constexpr int first_word(int subtile) {
        return first_column(subtile) * SUBTILE_WORDS / COLUMNS;
    }
};

// `Pair` is half2 or nv_bfloat162.
template <class Pair> __device__ __forceinline__ uint32_t rounded_pair(float first, float second) {
    Pair pair;
    if constexpr (std::is_same_v<Pair, half2>) pair = __floats2half2_rn(first, second);
    if constexpr (std::is_same_v<Pair, nv_bfloat162>) pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const uint32_t &>(pair);
}

// One warp's 16 rows of a subtile.
struct SubtileRows {
    uint32_t start;
    unsigned lane = ptx::read_lane();

    // In TMA's swizzle, so that a column of 16-byte runs covers all the banks.
    __device__ uint32_t at(unsigned row, unsigned byte) const {
        return start + row * LINE_BYTES + (byte ^ row % 8 * 16);
    }

    // Both take a lane's words in the order of the tensor cores' accumulators.
    __device__ void write_words(const uint32_t *words, int count = SUBTILE_WORDS) const {
#pragma unroll
        for (int i = 0; i < count / 4; i++, words += 4) {
            const uint32_t upper = at(lane / 4, 32 * i + lane % 4 * 8);
            ptx::store_two_words(upper, words);
            ptx::store_two_words(upper + 8 * LINE_BYTES, words + 2);
        }
    }

    __device__ void write_pairs_of_halves(const uint32_t *words, int count = SUBTILE_WORDS,
                                          unsigned first_byte = 0) const {
#pragma unroll
        for (int i = 0; i < count / 4; i++, words += 4) {
            ptx::stmatrix(at(lane % 16, first_byte + 32 * i + lane / 16 * 16), words);
        }
    }
};
