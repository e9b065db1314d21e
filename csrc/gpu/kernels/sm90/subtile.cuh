// A warp's 16 rows of a box in shared memory: 128 bytes of each, in TMA's swizzle, so that a column
// of 16-byte runs covers all the banks. A lane's words are in the order of the accumulators, and
// move in groups of four: 8 columns of words, or 16 columns of two halves to a word.
#pragma once

#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/ptx/cluster.cuh"

struct SubtileRows {
    uint32_t start;
    unsigned first_row = 0, last_row = WARP_ROWS - 1; // any row past the last stands for that one
    unsigned lane = ptx::read_lane();

    __device__ uint32_t at(unsigned own_row, unsigned byte) const {
        const unsigned row = min(first_row + own_row, last_row);
        return start + row * LINE_BYTES + (byte ^ row % 8 * 16);
    }

    __device__ uint32_t of_words(unsigned group, unsigned down) const {
        return at(lane / 4 + down, 32 * group + lane % 4 * 8);
    }
    __device__ uint32_t of_halves(unsigned group) const {
        return at(lane % 16, 32 * group + lane / 16 * 16);
    }

    __device__ void write_words(unsigned group, const uint32_t *words) const {
        ptx::store_two_words(of_words(group, 0), words);
        ptx::store_two_words(of_words(group, 8), words + 2);
    }

    __device__ void read_words(unsigned group, uint32_t (&words)[4]) const {
        ptx::load_two_words(words, of_words(group, 0));
        ptx::load_two_words(words + 2, of_words(group, 8));
    }

    __device__ void write_halves(unsigned group, const uint32_t (&words)[4]) const {
        ptx::stmatrix(of_halves(group), words);
    }
    __device__ void read_halves(unsigned group, uint32_t (&words)[4]) const {
        ptx::ldmatrix(words, of_halves(group));
    }
};
