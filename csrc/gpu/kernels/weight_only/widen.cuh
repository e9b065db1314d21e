// From a quantized weight's rows in shared memory to the tensor cores' left operand, in registers.
// Only that operand may come from registers, so these kernels multiply the transposes: weight @
// x.T.
//
// Each value becomes exactly `value - zero` in x's type. A bit pattern that is or-ed into the
// fraction of a constant stands for that constant plus an integer, so this takes no conversion
// instruction.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/ptx/bits.cuh"
#include "gpu/ptx/shared.cuh"

constexpr int WARP_OUTPUTS = 16; // rows of the weight
constexpr int K_BLOCK = 16;      // of one instruction

// A lane's two rows are neighbours, so that its results are too. Half the lanes take them in the
// other order, or they would all read the same half of the banks.
__device__ __forceinline__ bool swaps_rows(unsigned lane) { return lane >= WARP / 2; }

__device__ __forceinline__ unsigned weight_row(unsigned lane, unsigned which) {
    return lane / 4 * 2 + (which ^ swaps_rows(lane));
}

// That of one row, over some of K.
struct Group {
    float scale;
    int zero;
};

// bfloat16 has all of float32's range, so a step's sum could overflow before a small scale brings
// it back. Such a group's values are widened to 2^-SHRINK of themselves, which rounds nothing.
constexpr int SHRINK = 16;

template <class X, Type TYPE, bool HAS_ZEROS> class RowWidener {
    static constexpr bool IS_HALF = std::is_same_v<X, half>;
    static constexpr uint32_t BOTH = 0x00010001, FRACTION_BITS = IS_HALF ? 10 : 7;
    // The power of two whose last digit is worth 1.
    static constexpr uint32_t ANCHOR = (IS_HALF ? 0x6400 : 0x4300) * BOTH;
    using Pair = std::conditional_t<IS_HALF, half2, nv_bfloat162>;

  public:
    float factor; // by which the sums are then to be multiplied

    __device__ __forceinline__ RowWidener(Group group) {
        const bool shrinks = !IS_HALF && fabsf(group.scale) < 1;
        const uint32_t lowered = shrinks ? (SHRINK << FRACTION_BITS) * BOTH : 0;
        const uint32_t zero = HAS_ZEROS ? group.zero * BOTH : 0;
        factor = shrinks ? group.scale * (1 << SHRINK) : group.scale;
        anchor = ANCHOR - lowered;
        if constexpr (TYPE == TYPE_I4) {
            anchor += 8 * BOTH;
            constant = anchor + zero;
        } else if constexpr (TYPE == TYPE_E4M3) {
            constant = (IS_HALF ? 0x5C00 : 0x7B80) * BOTH - lowered; // the biases' difference
        } else if constexpr (IS_HALF) {
            anchor += 128 * BOTH;
            constant = anchor + zero;
        } else if constexpr (HAS_ZEROS) {
            const float number = float(group.zero) * (shrinks ? 1.0F / (1 << SHRINK) : 1);
            constant = (__float_as_uint(number) >> 16) * BOTH;
        }
    }

    // Each half of `bits` has a value at its low end; a byte has its sign extended. Flipping the
    // top bit of a signed integer makes it an unsigned one, and the anchor has that bit.
    __device__ __forceinline__ uint32_t widen(uint32_t bits, uint32_t &largest) const {
        if constexpr (TYPE == TYPE_E4M3) {
            constexpr int SHIFT = FRACTION_BITS - 3;
            const uint32_t tiny = bits << SHIFT & (0x8000 | 0x7F << SHIFT) * BOTH;
            largest = as_bits(__hmax2(as_pair(largest), __habs2(as_pair(tiny))));
            return as_bits(__hmul2(as_pair(tiny), as_pair(constant)));
        } else if constexpr (TYPE == TYPE_I4 || IS_HALF) {
            constexpr uint32_t MASK = (TYPE == TYPE_I4 ? 0xF : 0xFF) * BOTH;
            return subtract(ptx::and_xor(bits, MASK, anchor), constant);
        } else { // the fraction has room for seven bits, and the eighth doubles the anchor
            const uint32_t value = subtract(ptx::and_xor(bits, 0x7F * BOTH, anchor),
                                            ptx::and_xor(bits, 0x80 * BOTH, anchor));
            return HAS_ZEROS ? subtract(value, constant) : value;
        }
    }

    // A float8 NaN is widened as if it were the largest number.
    __device__ __forceinline__ static bool saw_nan(uint32_t largest) {
        constexpr uint32_t OF_NAN = 0x7F << (FRACTION_BITS - 3);
        return largest % (1 << 16) == OF_NAN || largest >> 16 == OF_NAN;
    }

  private:
    uint32_t anchor, constant;

    __device__ __forceinline__ static Pair as_pair(uint32_t bits) {
        return reinterpret_cast<const Pair &>(bits);
    }
    __device__ __forceinline__ static uint32_t as_bits(Pair pair) {
        return reinterpret_cast<const uint32_t &>(pair);
    }
    __device__ __forceinline__ static uint32_t subtract(uint32_t x, uint32_t y) {
        return as_bits(__hsub2(as_pair(x), as_pair(y)));
    }
};

// One variant of a kernel's inner loop. It applies a scale after each UNIT values of K.
template <class X, Type TYPE_, int UNIT_> class Widener {
  public:
    static constexpr Type TYPE = TYPE_;
    static constexpr int UNIT = UNIT_, K_BLOCKS = UNIT / K_BLOCK;
    static constexpr int ROW_BYTES = stored_bytes(TYPE, WEIGHT_STEP);
    static constexpr bool HAS_ZEROS = TYPE == TYPE_I4 || (TYPE == TYPE_I8 && UNIT == GROUP_UNIT);
    using Row = RowWidener<X, TYPE, HAS_ZEROS>;

    // Fills the fragments of one of a step's units. address(row, chunk) is that of 16 bytes of one
    // of the warp's rows.
    template <class Addresses>
    __device__ __forceinline__ void operator()(uint32_t (&to)[K_BLOCKS][4], const Row (&rows)[2],
                                               int unit, const Addresses &address) {
        if constexpr (TYPE == TYPE_I4) {
            const unsigned row = weight_row(lane % 8 * 4, lane / 8 % 2);
#pragma unroll
            for (int block = 0; block < K_BLOCKS; block += 4) {
                const int chunk = (unit * K_BLOCKS + block) / 2;
                uint32_t words[4]; // of both rows, for two chunks
                ptx::ldmatrix(words, address(row, chunk / 2 * 2 + lane / 16));
#pragma unroll
                for (int i = 0; i < (K_BLOCKS < 4 ? 8 : 16); i++) {
                    const uint32_t word = words[(chunk + i / 8) % 2 * 2 + i % 2];
                    to[block + i / 4][i % 4] =
                        rows[i % 2].widen(word >> i % 8 / 2 * 4, largest[i % 2]);
                }
            }
        } else {
            // Two lanes share each word, and this takes a lane's half of it.
            const uint32_t own_bytes = lane % 2 ? 0xB3A2 : 0x9180;
#pragma unroll
            for (int i = 0; i < 4 * K_BLOCKS; i++) {
                const uint32_t chunk = address(weight_row(lane, i % 2), unit * K_BLOCKS + i / 4);
                const uint32_t word = ptx::load_word(chunk + lane % 4 / 2 * 4 + i % 4 / 2 * 8);
                to[i / 4][i % 4] = rows[i % 2].widen(ptx::prmt(word, own_bytes), largest[i % 2]);
            }
        }
    }

    // After the last unit.
    template <int COUNT> __device__ __forceinline__ void restore_nans(float (&sums)[COUNT]) const {
        if constexpr (TYPE == TYPE_E4M3) {
#pragma unroll
            for (int row = 0; row < 2; row++) {
                const unsigned lanes = __ballot_sync(ALL_LANES, Row::saw_nan(largest[row]));
                if ((lanes >> lane / 4 * 4) % 16 == 0) continue;
#pragma unroll
                for (int i = 0; i < COUNT / 2; i++) sums[i / 2 * 4 + row * 2 + i % 2] = NAN;
            }
        }
    }

  private:
    unsigned lane = threadIdx.x % WARP;
    uint32_t largest[2] = {};
};

template <class X, Type TYPE, class Action>
__device__ __forceinline__ void with_unit(bool has_whole_steps, const Action &act) {
    if (has_whole_steps) return act(Widener<X, TYPE, WEIGHT_STEP>());
    act(Widener<X, TYPE, GROUP_UNIT>());
}

// Types and depths of groups are a branch around the inner loop, as layouts are in other kernels.
template <class X, class Action>
__device__ __forceinline__ void with_widener(Type type, int unit, const Action &act) {
    if (type == TYPE_I4) return with_unit<X, TYPE_I4>(unit == WEIGHT_STEP, act);
    if (type == TYPE_I8) return with_unit<X, TYPE_I8>(unit == WEIGHT_STEP, act);
    with_unit<X, TYPE_E4M3>(unit == WEIGHT_STEP, act);
}
