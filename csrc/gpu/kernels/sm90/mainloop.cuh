// What a consumer does with each step of K. `for_each_step(multiply)` calls
// multiply(instruction, cursor, adds) until all of a tile's stages are taken.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/sm90/block_scales.cuh"
#include "gpu/kernels/sm90/consumer_stages.cuh"
#include "gpu/kernels/sm90/instructions.cuh"

template <int COUNT, class Loop>
__device__ __forceinline__ void sum_in_tensor_cores(uint32_t (&accumulators)[COUNT],
                                                    const ConsumerStages &stages,
                                                    const Loop &for_each_step) {
    Stage previous = {};
    for_each_step([&](auto instruction, StageCursor &cursor, bool adds) {
        const Stage stage = cursor.wait_until_full();
        instruction.start(accumulators, stage.start, stage.start + stages.a_to_b, adds);
        ptx::wgmma_wait_group<1>(); // the stage before this one is now free
        stages.release(previous, adds);
        previous = stage;
    });
    ptx::wait_for_accumulators(accumulators);
    stages.release(previous);
}

// The first sums of a tile overwrite the accumulators, unless CUDA 12 would then define those
// inside the loop.
template <int COUNT> __device__ __forceinline__ void prepare_to_sum(uint32_t (&sums)[COUNT]) {
    if constexpr (IS_CUDA_12) {
#pragma unroll
        for (uint32_t &sum : sums) sum = 0;
        ptx::wait_for_accumulators(sums);
    }
}

// Tensor cores keep only 13 fraction bits of a float8 sum, so each step starts from zero and is
// added here, in float32. The other consumer keeps them busy meanwhile.
template <class Shape, class Instruction, class Scales>
__device__ __forceinline__ void add_promoted(uint32_t (&accumulators)[Shape::ACCUMULATORS],
                                             Instruction instruction, const Stage &stage,
                                             const ConsumerStages &stages,
                                             const Arguments &arguments, const Scales &scales) {
    constexpr bool IS_SCALED = std::is_same_v<Scales, BlockScales>;
    constexpr int PARTS = Shape::ACCUMULATORS / Shape::PARTIAL_SUMS;
    constexpr int PART_OF_B = Shape::N / PARTS * LINE_BYTES / ptx::DESCRIPTOR_UNIT;
    uint32_t partial[Shape::PARTIAL_SUMS] = {};
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        // Unless the second part seems to need the first's registers, it is given others, which
        // spill.
        const bool never = part > 0 && arguments.has_integer_sums;
        instruction.start(partial, stage.start, stage.start + stages.a_to_b + part * PART_OF_B,
                          never);
        float factors[2] = {};
        if constexpr (IS_SCALED) {
            factors[0] = scales.factor(0, part);
            factors[1] = scales.factor(1, part);
        }
        ptx::wait_for_accumulators(partial);
        if (part == PARTS - 1) stages.release(stage);
#pragma unroll
        for (int i = 0; i < Shape::PARTIAL_SUMS; i++) {
            uint32_t &sum = accumulators[part * Shape::PARTIAL_SUMS + i];
            if constexpr (IS_SCALED) ptx::add_scaled(sum, partial[i], factors[i / 2 % 2]);
            if constexpr (!IS_SCALED) ptx::add_as_floats(sum, partial[i]);
        }
    }
}

// A stage has one component of both operands. The smallest pairs come first, and each step starts
// from zero, so that the tensor cores chop little of it. The consumers take turns, so that one
// adds while the other multiplies. Left alone, they may fall into step.
template <int COUNT, class Instruction>
__device__ __forceinline__ void
add_components(uint32_t (&accumulators)[COUNT], Instruction instruction, StageCursor &cursor,
               const ConsumerStages &stages, const Arguments &arguments) {
    constexpr bool HAS_THIRD = Instruction::COMPONENTS == 3;
    uint32_t partial[COUNT] = {};
    // In the caller's order, or the result's layout would change its bits.
    const auto add_pair = [&](const Stage &of_a, const Stage &of_b, bool adds = true) {
        const bool swaps = arguments.is_transposed;
        instruction.start(partial, swaps ? of_b.start : of_a.start,
                          (swaps ? of_a.start : of_b.start) + stages.a_to_b, adds);
    };
    const Stage third = HAS_THIRD ? cursor.wait_until_full() : Stage();
    const Stage second = cursor.wait_until_full();
    ptx::wait_for_turn(stages.warpgroup);
    if constexpr (HAS_THIRD) add_pair(second, second, false);
    const Stage first = cursor.wait_until_full();
    if constexpr (HAS_THIRD) {
        add_pair(third, first);
        add_pair(first, third);
    }
    add_pair(second, first, HAS_THIRD);
    if constexpr (HAS_THIRD) {
        ptx::wgmma_wait_group<1>();
        stages.release(third);
    }
    add_pair(first, second);
    add_pair(first, first);
    ptx::pass_turn(stages.warpgroup);
    ptx::wgmma_wait_group<1>();
    stages.release(second);
    ptx::wait_for_accumulators(partial);
    stages.release(first);
#pragma unroll
    for (int i = 0; i < COUNT; i++) ptx::add_as_floats(accumulators[i], partial[i]);
}

// Leaves a tile's sums in the accumulators, as float32 or int32. `place` is that of one warp's
// rows.
template <class Shape, class Loop>
__device__ __forceinline__ void mainloop(uint32_t (&accumulators)[Shape::ACCUMULATORS],
                                         const ConsumerStages &stages, const Arguments &arguments,
                                         const TilePlace &place, const Loop &for_each_step) {
    if constexpr (Shape::MAINLOOP == Mainloop::IN_HALF) {
        uint32_t pairs[Shape::ACCUMULATORS / 2] = {};
        ptx::wait_for_accumulators(
            pairs); // or the zeros sink into the loop, and ptxas serializes the products
        sum_in_tensor_cores(pairs, stages, for_each_step);
#pragma unroll
        for (int i = 0; i < Shape::ACCUMULATORS; i++)
            accumulators[i] = __float_as_uint(__ushort_as_half(pairs[i / 2] >> i % 2 * 16));
    } else if constexpr (Shape::PARTIAL_SUMS == 0) {
        prepare_to_sum(accumulators);
        sum_in_tensor_cores(accumulators, stages, for_each_step);
    } else {
#pragma unroll
        for (uint32_t &sum : accumulators) sum = 0;
        std::conditional_t<Shape::MAINLOOP == Mainloop::BLOCK_SCALED, BlockScales, NoScales> scales(
            arguments, place);
        for_each_step([&](auto instruction, StageCursor &cursor, bool) {
            if constexpr (Shape::IS_OF_FLOAT8) {
                scales.advance();
                add_promoted<Shape>(accumulators, instruction, cursor.wait_until_full(), stages,
                                    arguments, scales);
            } else {
                add_components(accumulators, instruction, cursor, stages, arguments);
            }
        });
    }
}

// Undoes the scaling of float16 components. `place` is that of one warp's rows.
template <int COUNT>
__device__ __forceinline__ void unscale(uint32_t (&accumulators)[COUNT], const Arguments &arguments,
                                        const TilePlace &place) {
    const int lane = ptx::read_lane();
    const auto shift = [&](Role operand, int line, int lines) {
        const char *first = place.matrix().element(arguments.largest[operand], 0, 0);
        return float16_shift(read_global<float>(first + min(line, lines - 1) * sizeof(float)));
    };
    const int row = place.row + lane / 4;
    const int of_rows[] = {shift(ROLE_A, row, arguments.m), shift(ROLE_A, row + 8, arguments.m)};
    int of_columns[COUNT / SUBTILE_WORDS];
#pragma unroll
    for (int i = 0; i < COUNT / SUBTILE_WORDS; i++)
        of_columns[i] = shift(ROLE_B, place.column + i * WARP + lane, arguments.n);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const int column = i / 4 * 8 % WARP + lane % 4 * 2 + i % 2;
        const int both =
            of_rows[i / 2 % 2] + __shfl_sync(ALL_LANES, of_columns[i / SUBTILE_WORDS], column);
        ptx::scale_by_power_of_two(accumulators[i], -both);
    }
}

// Undoes the shift of bfloat16 components, if there was one.
template <int COUNT>
__device__ __forceinline__ void unshift(uint32_t (&accumulators)[COUNT],
                                        const Predicate &predicate) {
    const int shift = bfloat16_shift(*predicate.operand_flags[ROLE_A]) +
                      bfloat16_shift(*predicate.operand_flags[ROLE_B]);
    if (shift == 0) return;
#pragma unroll
    for (uint32_t &sum : accumulators) ptx::scale_by_power_of_two(sum, -shift);
}
