// From a quantized weight's rows in shared memory to the tensor cores' left operand, in registers.
// Only that operand may come from registers, so these kernels multiply the transposes, which is
// weight @ x.T.
//
// Each value becomes `value - zero` in x's type, times a power of two, with no rounding. That takes
// no conversion instruction: the low bits of a 16-bit float are an unsigned integer times its least
// subnormal, so one mask and one multiply-add widen a pair. Nothing is left to be taken off the
// sums afterwards, where an outlier of x would drown the other terms.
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

// Of a lane's sums, each four are two of its first row, and two of its second.
__device__ constexpr int row_of_sum(int index) { return index / 2 % 2; }

// Widens a lane's two rows, UNIT values of K at a time.
template <class X, Type TYPE_, int UNIT_> class Widener {
    static constexpr bool IS_HALF = std::is_same_v<X, half>;
    using Pair = std::conditional_t<IS_HALF, half2, nv_bfloat162>;
    static constexpr uint32_t BOTH = 0x00010001;
    static constexpr int FLOAT8_SHIFT = IS_HALF ? 7 : 4; // which aligns the fractions

  public:
    static constexpr Type TYPE = TYPE_;
    static constexpr int UNIT = UNIT_, K_BLOCKS = UNIT / K_BLOCK;
    // No multiplier in x's type brings the values all the way up: they stay short by this factor.
    static constexpr float SHORTFALL = !IS_HALF ? 64 : TYPE == TYPE_E4M3 ? 256 : 512;
    // bfloat16 has all of float32's range, so a sum could overflow before a small scale brings it
    // back. Its values are therefore lowered, by a power of two for each row, down to this at most.
    static constexpr float LEAST_LOWERING = IS_HALF ? 1 : 0x1p-32F;

    __device__ __forceinline__ void lower_by(const float (&powers)[2]) {
        constexpr float MULTIPLIER = IS_HALF ? 0x1p15F : TYPE == TYPE_E4M3 ? 0x1p114F : 0x1p127F;
#pragma unroll
        for (int row = 0; row < 2; row++) lowerings[row] = powers[row];
        multipliers[0] = pair_of(MULTIPLIER * powers[0], MULTIPLIER * powers[1]);
        multipliers[1] = pair_of(MULTIPLIER / 16 * powers[0], MULTIPLIER / 16 * powers[1]);
    }

    // Flipping the top bit of a signed integer makes it an unsigned one, which is so much larger.
    __device__ __forceinline__ uint32_t addends_for(const int (&zeros)[2]) const {
        constexpr int FLIP = TYPE == TYPE_I4 ? 8 : 128;
        return pair_of(float(FLIP + zeros[0]) * (lowerings[0] / -SHORTFALL),
                       float(FLIP + zeros[1]) * (lowerings[1] / -SHORTFALL));
    }

    uint32_t addends; // of the group at hand

    // The words of one unit, as they are stored.
    struct Stored {
        uint32_t words[TYPE == TYPE_I4 ? (K_BLOCKS + 3) / 4 * 4 : 4 * K_BLOCKS];
        int first; // of those that are this unit's
    };

    // A lane's first address in its warp's rows of a stage. place(row, chunk) is that of 16 bytes.
    template <class Places>
    __device__ __forceinline__ static uint32_t own_offset(const Places &place, int which) {
        const unsigned lane = threadIdx.x % WARP;
        if constexpr (TYPE == TYPE_I4)
            return place(weight_row(lane % 8 * 4, lane / 8 % 2), lane / 16);
        return place(weight_row(lane, which), 0) + lane % 4 / 2 * 4;
    }

    // address(which, chunk) is own_offset's, so many chunks further along the row.
    template <class Addresses>
    __device__ __forceinline__ static Stored load(int unit, const Addresses &address) {
        Stored stored;
        const int chunk = unit * stored_bytes(TYPE, UNIT) / 16;
        stored.first = TYPE == TYPE_I4 ? chunk % 2 * 2 : 0;
        if constexpr (TYPE == TYPE_I4) { // of both rows, for two chunks
#pragma unroll
            for (int i = 0; i < K_BLOCKS; i += 4)
                ptx::ldmatrix(reinterpret_cast<uint32_t (&)[4]>(stored.words[i]),
                              address(0, chunk / 2 * 2 + i / 2));
        } else {
#pragma unroll
            for (int i = 0; i < 4 * K_BLOCKS; i++)
                stored.words[i] = ptx::load_word(address(i % 2, chunk + i / 4) + i % 4 / 2 * 8);
        }
        return stored;
    }

    // One k-block of the unit.
    __device__ __forceinline__ void widen(uint32_t (&to)[4], const Stored &stored, int block) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int row = i % 2, nibble = TYPE == TYPE_I4 ? i / 2 : 0;
            const Pair multiplier = of_row(multipliers[nibble], row);
            Pair pair;
            if constexpr (TYPE == TYPE_I4) {
                const uint32_t word =
                    stored.words[stored.first + block / 2 * 2 + row] >> block % 2 * 8;
                const uint32_t bits =
                    ptx::and_xor(word, 0xF * BOTH << 4 * nibble, 8 * BOTH << 4 * nibble);
                pair = __hfma2(as<Pair>(bits), multiplier, of_row(addends, row));
            } else if constexpr (TYPE == TYPE_I8) {
                const uint32_t bytes = ptx::prmt(stored.words[4 * block + i], own_bytes);
                pair = __hfma2(as<Pair>(ptx::and_xor(bytes, 0xFF * BOTH, 0x80 * BOTH)), multiplier,
                               of_row(addends, row));
            } else {
                const uint32_t bits = ptx::prmt(stored.words[4 * block + i], own_bytes)
                                          << FLOAT8_SHIFT &
                                      (0x8000 | 0x7F << FLOAT8_SHIFT) * BOTH;
                // Such bits have the same order as float16, whose magnitude takes no instruction.
                largest[row] = __hmax2(largest[row], __habs2(as<half2>(bits)));
                pair = IS_HALF ? as<Pair>(bits) : __hmul2(as<Pair>(bits), multiplier);
            }
            to[i] = as<uint32_t>(pair);
        }
    }

    // A float8 NaN is widened as if it were the largest number. The whole warp calls this.
    __device__ __forceinline__ bool has_seen_nan(int row) const {
        if constexpr (TYPE != TYPE_E4M3) return false;
        const uint32_t bits = as<uint32_t>(largest[row]), of_nan = 0x7F << FLOAT8_SHIFT;
        const unsigned lanes =
            __ballot_sync(ALL_LANES, bits % (1 << 16) == of_nan || bits >> 16 == of_nan);
        return (lanes >> threadIdx.x % WARP / 4 * 4) % 16 != 0;
    }

  private:
    float lowerings[2];
    uint32_t multipliers[2]; // for a byte's low nibble and its high one, each of both rows
    // Two lanes share each word of bytes. This takes a lane's two, with their signs extended.
    uint32_t own_bytes = threadIdx.x % 2 ? 0xB3A2 : 0x9180;
    half2 largest[2] = {};

    template <class To, class From> __device__ __forceinline__ static To as(const From &bits) {
        return reinterpret_cast<const To &>(bits);
    }

    __device__ __forceinline__ static uint32_t pair_of(float first, float second) {
        return as<uint32_t>(Pair(X(first), X(second)));
    }

    __device__ __forceinline__ static Pair of_row(uint32_t both, int row) {
        const X own = row ? as<Pair>(both).y : as<Pair>(both).x;
        return {own, own};
    }
};

// Types and depths of groups are a branch around the inner loop, as layouts are in other kernels.
template <class X, int UNIT, class Action>
__device__ __forceinline__ void with_widener(Type type, const Action &act) {
    if (type == TYPE_I4) return act(Widener<X, TYPE_I4, UNIT>());
    if (type == TYPE_I8) return act(Widener<X, TYPE_I8, UNIT>());
    act(Widener<X, TYPE_E4M3, UNIT>());
}

template <class X, class Action>
__device__ __forceinline__ void with_widener(Type type, int unit, const Action &act) {
    if (unit == WEIGHT_STEP) return with_widener<X, WEIGHT_STEP>(type, act);
    with_widener<X, GROUP_UNIT>(type, act);
}
