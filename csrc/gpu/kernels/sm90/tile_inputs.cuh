// The inputs of apply_epilogue for all of a consumer's accumulators: vectors from registers, and c
// from the stages that follow the tile's last step.
#pragma once

#include "gpu/kernels/epilogue/apply.cuh"
#include "gpu/kernels/sm90/consumer_stages.cuh"
#include "gpu/kernels/sm90/subtile.cuh"
#include "gpu/kernels/sm90/vector_inputs.cuh"

template <class Shape> struct TileInputs {
    static constexpr EpilogueClass CLASS = Shape::EPILOGUE;
    using Vectors = std::conditional_t<Shape::HAS_VECTORS, VectorInputs<Shape>, bool>;

    const Arguments &arguments;
    const Vectors &vectors;
    ConsumerStages &stages;
    uint32_t first_stage;
    unsigned warp;

    template <class Number, class Action>
    __device__ __forceinline__ void for_each_vector(const Action &act) const {
        vectors.for_each(arguments.epilogue, act);
    }

    __device__ __forceinline__ bool defers_activation() const {
        return arguments.defers_activation;
    }

    // Where there is one to store, the activation is deferred.
    template <class Values> __device__ static void store_preactivation(const Values &) {}

    __device__ __forceinline__ bool has_alpha() const { return arguments.has_alpha; }

    template <class Number, class Action>
    __device__ __forceinline__ void for_each_c(const Action &act) const {
        if (!arguments.loads_c) return;
        with_stored_type<Number>(arguments.epilogue.c.type,
                                 [&](auto zero) { read_c<Number, decltype(zero)>(act); });
    }

    template <class Number, class Stored, class Action>
    __device__ __forceinline__ void read_c(const Action &act) const {
        constexpr int IN_GROUP = 4 * sizeof(uint32_t) / sizeof(Stored), IN_BOX = 4 * IN_GROUP;
        const TmaLoadOfC &c = arguments.c;
        SubtileRows rows = {0, warp * WARP_ROWS, unsigned(c.last_line)};
        Stage stage = {};
        int boxes_left = 0; // in the stage
#pragma unroll
        for (int first = 0; first < Shape::ACCUMULATORS; first += IN_BOX) {
            if (boxes_left == 0) {
                stage = stages.cursor.wait_until_full();
                rows.start = first_stage + stages.offset_of(stage);
                boxes_left = c.boxes_per_stage;
            }
#pragma unroll
            for (int at = first; at < first + IN_BOX && at < Shape::ACCUMULATORS; at += IN_GROUP) {
                uint32_t words[4];
                if constexpr (sizeof(Stored) == 2) rows.read_halves((at - first) / IN_GROUP, words);
                if constexpr (sizeof(Stored) == 4) rows.read_words((at - first) / IN_GROUP, words);
#pragma unroll
                for (int i = 0; i < IN_GROUP; i++) act(at + i, unpack<Number, Stored>(words, i));
            }
            rows.start += c.box_pitch;
            if (--boxes_left == 0 || first + IN_BOX >= Shape::ACCUMULATORS) {
                ptx::fence_proxy_async(); // or TMA may refill the stage while reads still wait
                ptx::synchronize_warpgroup(warp / 4); // since one warp releases it for all
                stages.release(stage);
            }
        }
    }

    template <class Number, class Stored>
    __device__ __forceinline__ static Number unpack(const uint32_t (&words)[4], int i) {
        if constexpr (std::is_same_v<Stored, half>) {
            return __ushort_as_half(words[i / 2] >> i % 2 * 16);
        } else if constexpr (std::is_same_v<Stored, nv_bfloat16>) {
            return __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
        } else {
            return reinterpret_cast<const Number &>(words[i]);
        }
    }
};
