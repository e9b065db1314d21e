// A layer's scales and bias, for one warp's rows of a tile. They are fetched while the tile is
// summed.
#pragma once

#include "gpu/kernels/epilogue/layer.cuh"
#include "gpu/kernels/scheduler/persistent.cuh"

template <class Shape> class LayerTerms {
    static constexpr int PIECES = Shape::N / WARP;

  public:
    // Nothing here uses what it loads, so nothing waits for it.
    __device__ void fetch(const Arguments &arguments, const Tile &tile, int first_row) {
        const Layer &layer = arguments.epilogue.layer;
        const int lane = ptx::read_lane(), column = tile.column + lane;
        if (layer.bias.data && layer.bias.type == TYPE_F32) {
            fetch_columns<uint32_t>(bias_bits, layer.bias, column, arguments.n);
        } else {
            fetch_columns<uint16_t>(bias_bits, layer.bias, column,
                                    layer.bias.data ? arguments.n : 0);
        }
        row_scales[0] = row_scales[1] = 1;
#pragma unroll
        for (uint32_t &bits : scale_bits) bits = __float_as_uint(1);
        if (!layer.is_scaled) return;
        if (layer.column_scale.data)
            fetch_columns<uint32_t>(scale_bits, layer.column_scale, column, arguments.n);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            row_scales[i] = read_row_scale(layer, tile.matrix(),
                                           min(first_row + lane / 4 + 8 * i, arguments.m - 1));
        }
    }

    // The values are float32.
    __device__ void apply(const Arguments &arguments,
                          const uint32_t (&accumulators)[Shape::ACCUMULATORS],
                          uint32_t (&values)[Shape::ACCUMULATORS]) const {
        const Layer &layer = arguments.epilogue.layer;
        if (!layer.is_scaled) {
            apply_to<float, false>(layer, accumulators, values);
        } else if (arguments.has_integer_sums) {
            apply_to<int32_t, true>(layer, accumulators, values);
        } else {
            apply_to<float, true>(layer, accumulators, values);
        }
    }

  private:
    // A lane has the scales of its own two rows, and the terms of one column in 32.
    float row_scales[2];
    uint32_t scale_bits[PIECES], bias_bits[PIECES];

    template <class Bits>
    __device__ static void fetch_columns(uint32_t (&to)[PIECES], const Matrices &terms, int column,
                                         int end) {
        const char *from = terms.data + column * terms.column_stride;
#pragma unroll
        for (int i = 0; i < PIECES; i++, from += WARP * terms.column_stride) {
            to[i] = column + i * WARP < end ? read_global<Bits>(from) : 0;
        }
    }

    __device__ static float decode_bias(const Matrices &bias, uint32_t bits) {
        const float value = bias.type == TYPE_F16
                                ? float(__ushort_as_half(bits))
                                : __uint_as_float(bias.type == TYPE_F32 ? bits : bits << 16);
        return bias.data ? value : -0.0F;
    }

    template <class Sum, bool SCALES>
    __device__ void apply_to(const Layer &layer,
                             const uint32_t (&accumulators)[Shape::ACCUMULATORS],
                             uint32_t (&values)[Shape::ACCUMULATORS]) const {
        const int first_column = ptx::read_lane() % 4 * 2;
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            const float biases = decode_bias(layer.bias, bias_bits[piece]);
#pragma unroll
            for (int i = 0; i < SUBTILE_WORDS / 2; i++) {
                const int column = i / 2 * 8 + first_column + i % 2;
                const float bias = __shfl_sync(ALL_LANES, biases, column);
                const float scale =
                    SCALES ? __shfl_sync(ALL_LANES, __uint_as_float(scale_bits[piece]), column) : 1;
#pragma unroll
                for (int row = 0; row < 2; row++) {
                    const int at = piece * SUBTILE_WORDS + i / 2 * 4 + row * 2 + i % 2;
                    const float sum = std::is_integral_v<Sum> ? float(int32_t(accumulators[at]))
                                                              : __uint_as_float(accumulators[at]);
                    values[at] = __float_as_uint(
                        SCALES ? scaled_and_biased(sum, row_scales[row], scale, bias) : sum + bias);
                }
            }
        }
    }
};
