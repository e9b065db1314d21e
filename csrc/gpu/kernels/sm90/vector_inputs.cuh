// The scales and the bias of one warp's rows of a tile. They are fetched while the tile is summed.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/sm90/block.cuh"

template <class Shape> class VectorInputs {
    // A lane has the values of its own two rows, and of one column in 32.
    static constexpr int ROWS = 2, COLUMNS = Shape::COLUMNS / WARP;
    static constexpr bool HAS_EXPERTS = Shape::RAGGED == RAGGED_ROWS;
    static constexpr uint32_t ONE = 0x3F800000;

  public:
    // `place` is that of the warp's rows. Nothing here uses what it loads, so nothing waits for it.
    __device__ __forceinline__ void fetch(const Arguments &arguments, const TilePlace &place) {
        const DeviceEpilogue &epilogue = arguments.epilogue;
        const Matrices &bias = VECTOR_INPUT(epilogue, ROLE_BIAS);
        if (bias.type == TYPE_F32) {
            fetch<uint32_t, HAS_EXPERTS>(biases, bias, arguments, place, 0);
        } else {
            fetch<uint16_t, HAS_EXPERTS>(biases, bias, arguments, place, 0);
        }
#pragma unroll
        for (uint32_t &scale : column_scales) scale = ONE;
        row_scales[0] = row_scales[1] = ONE;
        if (!is_scaled(epilogue)) return;
        const bool swaps = is_transposed(epilogue);
        fetch<uint32_t>(column_scales,
                        VECTOR_INPUT(epilogue, swaps ? ROLE_X_SCALE : ROLE_WEIGHT_SCALE), arguments,
                        place, ONE);
        fetch<uint32_t>(row_scales,
                        VECTOR_INPUT(epilogue, swaps ? ROLE_WEIGHT_SCALE : ROLE_X_SCALE), arguments,
                        place, ONE);
    }

    template <class Action>
    __device__ __forceinline__ void for_each(const DeviceEpilogue &epilogue,
                                             const Action &act) const {
        const Matrices &bias = VECTOR_INPUT(epilogue, ROLE_BIAS);
        if (is_transposed(epilogue)) return for_each<true, true>(bias, act);
        if (is_scaled(epilogue)) return for_each<true, false>(bias, act);
        for_each<false, false>(bias, act);
    }

  private:
    uint32_t row_scales[ROWS], column_scales[COLUMNS], biases[COLUMNS > ROWS ? COLUMNS : ROWS];

    __device__ __forceinline__ static bool is_scaled(const DeviceEpilogue &epilogue) {
        return epilogue.vectors & ~ROLE_BIT(ROLE_BIAS);
    }

    __device__ __forceinline__ static bool is_transposed(const DeviceEpilogue &epilogue) {
        return !Shape::PAIRS && !HAS_EXPERTS &&
               VECTOR_INPUT(epilogue, ROLE_BIAS).extent == EXTENT_COLUMN;
    }

    // A bias is the same for every matrix of a batch.
    template <class Bits, bool MAY_HAVE_BATCH = true, int COUNT>
    __device__ __forceinline__ static void fetch(uint32_t (&to)[COUNT], const Matrices &vector,
                                                 const Arguments &arguments, const TilePlace &place,
                                                 uint32_t if_absent) {
        const int lane = ptx::read_lane();
        const bool is_row = vector.extent == EXTENT_ROW;
        const int first = is_row ? place.column + lane : place.row + lane / 4,
                  step = is_row ? WARP : 8;
        const int left = !vector.data ? 0 : (is_row ? arguments.n : arguments.m) - first;
        const int64_t stride = is_row ? vector.column_stride : vector.row_stride;
        const char *from =
            (MAY_HAVE_BATCH ? place.matrix().element(vector, 0, 0) : vector.data) + first * stride;
#pragma unroll
        for (int i = 0; i < COUNT; i++, from += step * stride)
            to[i] = i * step < left ? read_global<Bits>(from) : if_absent;
    }

    // An absent bias leaves even a zero's sign alone.
    __device__ __forceinline__ static float decode(const Matrices &bias, uint32_t bits) {
        const float value = bias.type == TYPE_F16
                                ? float(__ushort_as_half(bits))
                                : __uint_as_float(bias.type == TYPE_F32 ? bits : bits << 16);
        return bias.data ? value : -0.0F;
    }

    template <bool IS_SCALED, bool IS_TRANSPOSED, class Action>
    __device__ __forceinline__ void for_each(const Matrices &bias, const Action &act) const {
        const int first_column = ptx::read_lane() % 4 * 2;
        const float row_biases[] = {decode(bias, biases[0]), decode(bias, biases[1])};
#pragma unroll
        for (int run = 0; run < COLUMNS; run++) {
            const float of_lanes = decode(bias, biases[run]);
#pragma unroll
            for (int i = 0; i < SUBTILE_WORDS / ROWS; i++) {
                const int column = i / 2 * 8 + first_column + i % 2;
                const float column_bias =
                    IS_TRANSPOSED ? 0 : __shfl_sync(ALL_LANES, of_lanes, column);
                const float column_scale =
                    IS_SCALED ? __uint_as_float(__shfl_sync(ALL_LANES, column_scales[run], column))
                              : 1;
#pragma unroll
                for (int row = 0; row < ROWS; row++) {
                    const int at = run * SUBTILE_WORDS + i / 2 * 4 + row * 2 + i % 2;
                    const float row_scale = IS_SCALED ? __uint_as_float(row_scales[row]) : 1;
                    if constexpr (IS_TRANSPOSED) {
                        act(at, row_scale, column_scale, row_biases[row]);
                    } else {
                        act(at, column_scale, row_scale, column_bias);
                    }
                }
            }
        }
    }
};
