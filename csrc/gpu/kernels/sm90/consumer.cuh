// A warpgroup that multiplies 64 rows of each of its block's tiles, and stores them.
#pragma once

#include "gpu/kernels/sm90/components.cuh"
#include "gpu/kernels/sm90/deferred_store.cuh"
#include "gpu/kernels/sm90/direct_store.cuh"
#include "gpu/kernels/sm90/instructions.cuh"
#include "gpu/kernels/sm90/layer_outbox.cuh"
#include "gpu/kernels/sm90/split_k.cuh"
#include "gpu/kernels/sm90/vector_inputs.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

template <class Shape> class Consumer {
  public:
    __device__ Consumer(const Arguments &arguments, const SharedPlan<Shape> &shared, unsigned warp)
        : arguments(arguments), shared(shared), warp(warp), outbox(arguments, own_subtile_rows()),
          ring({ptx::uniform(ptx::describe_tile(shared.stage().start + own_rows_of_a())),
                shared.stage().barriers},
               arguments.stage_bytes / ptx::DESCRIPTOR_UNIT, arguments.stages),
          a_to_b(
              ptx::uniform((arguments.loads[1].offset - own_rows_of_a()) / ptx::DESCRIPTOR_UNIT)) {
        // A warpgroup's products end together, so each of its warps can tell one block for them
        // all.
        const uint32_t rank = ptx::rank_in_cluster() ^ (warp & (arguments.sharing_blocks - 1));
        const uint32_t here = shared.stage().start;
        to_told_block = ptx::uniform(ptx::mapa(here, rank) - here);
        tells = warp % 4 < arguments.sharing_blocks && ptx::elect_sync();
    }

    __device__ void run() {
        const Schedule &schedule = arguments.schedule;
        shared.wait_until_initialized();
        // The first tile's terms are read before any operand has arrived.
        if constexpr (Shape::IS_LAYER) ptx::griddepcontrol_wait();
        for (uint32_t unit = ptx::cluster_number(); unit < schedule.units;
             unit += schedule.clusters) {
            sum(unit);
            store(unit);
        }
#pragma unroll 1
        while (!outbox.is_empty()) outbox.send_next();
        // A block's shared memory must outlive its partners' last use of it.
        if (arguments.sharing_blocks * schedule.cluster.k > 1) ptx::cluster_barrier_relaxed();
    }

  private:
    const Arguments &arguments;
    const SharedPlan<Shape> &shared;
    unsigned warp;
    std::conditional_t<Shape::IS_LAYER, LayerOutbox<Shape>, Outbox<Shape>> outbox;
    std::conditional_t<Shape::IS_LAYER, LayerTerms<Shape>, bool> terms;
    StageCursor ring; // its stages start with the descriptor of this warpgroup's rows of a
    uint32_t a_to_b, to_told_block;
    int tells;
    uint32_t accumulators[Shape::ACCUMULATORS];

    __device__ int own_rows_of_a() const { return warp / 4 * WARPGROUP_ROWS * LINE_BYTES; }

    __device__ Stage own_subtile_rows() const {
        const Stage subtile = shared.subtile(warp / 4);
        return {subtile.start + warp % 4 * WARP_ROWS * LINE_BYTES, subtile.barriers};
    }

    __device__ void release(const Stage &stage, bool has_read = true) const {
        ptx::Mbarrier{stage.empty().address + to_told_block}.arrive_if(tells && has_read);
    }

    __device__ void store(uint32_t unit) {
        const bool stores = stores_rows_of(warp / 4, arguments);
        if (arguments.schedule.cluster.k > 1) {
            const bool has_rows = warp * WARP_ROWS < arguments.m;
            gather_sums<Shape::CONSUMERS * WARPGROUP>(accumulators, arguments, shared.stage().start,
                                                      stores, has_rows);
        }
        if constexpr (Shape::MAINLOOP == Mainloop::OF_COMPONENTS) {
            if (arguments.largest[ROLE_A].data) unscale<Shape>(accumulators, arguments, unit, warp);
        }
        const bool sends = stores && arguments.word != Word::NONE;
        if constexpr (Shape::IS_LAYER) {
            uint32_t values[Shape::ACCUMULATORS];
            terms.apply(arguments, accumulators, values);
            if (stores && !sends) {
                finish(values, unit);
                if constexpr (!IS_CUDA_12) {
#pragma unroll
                    for (uint32_t &sum : accumulators)
                        sum = 0; // which frees their registers for that
                }
            }
            outbox.post(values, sends);
        } else {
            if (sends) return outbox.post(accumulators);
            if (stores) finish(accumulators, unit);
            outbox.forget();
        }
    }

    __device__ void finish(const uint32_t (&words)[Shape::ACCUMULATORS], uint32_t unit) const {
        Tile tile = find_tile<Shape>(arguments.schedule, unit);
        tile.row += warp * WARP_ROWS;
        if (tile.row < arguments.m && int(warp) * WARP_ROWS >= tile.repeated_rows) {
            finish_warp_tile<Shape::IS_LAYER>(words, tile, arguments, {own_subtile_rows().start});
        }
    }

    // Takes at least one.
    template <class Multiply>
    __device__ void take_steps(int &step, int end, const Multiply &multiply) {
        with_instruction<Shape::MAINLOOP, Shape::IS_LAYER>(
            arguments.instruction, [&](auto instruction) {
                StageCursor position =
                    ring; // or the compiler keeps a copy of it for each instruction
#pragma unroll 1
                do {
                    if constexpr (Shape::MAINLOOP == Mainloop::OF_COMPONENTS) {
                        multiply(instruction, position);
                        step += instruction.COMPONENTS;
                    } else {
                        multiply(instruction, position.wait_until_full(), step++ > 0);
                    }
                } while (step < end);
                ring = position;
            });
    }

    // Runs of steps alternate with the last tile's subtiles, until those are all sent.
    template <class Multiply> __device__ void walk_product(const Multiply &multiply) {
        const int steps = steps_to_take<Shape>(arguments).count;
        int step = 0;
        do {
            take_steps(step,
                       outbox.is_empty() ? steps : min(step + arguments.steps_per_subtile, steps),
                       multiply);
#pragma unroll 1
            while (!outbox.is_empty()) {
                outbox.send_next();
                if (step < steps) break;
            }
        } while (step < steps);
    }

    // The same, and then this tile's terms take the registers that the last tile has left.
    template <class Multiply> __device__ void walk_layer(uint32_t unit, const Multiply &multiply) {
        const int steps = arguments.schedule.steps;
        int step = 0;
#pragma unroll 1
        for (int due = arguments.first_due[warp / 4]; !outbox.is_empty(); due += arguments.pace) {
            const int end = min(unsigned(due) / TICKS_PER_STEP, steps);
            if (step < end) take_steps(step, end, multiply);
            outbox.send_next();
        }
        const Tile tile = find_tile<Shape>(arguments.schedule, unit);
        terms.fetch(arguments, tile, tile.row + warp * WARP_ROWS);
        if (step < steps) take_steps(step, steps, multiply);
    }

    // Calls `multiply` for each step of a tile.
    template <class Multiply> __device__ void walk_steps(uint32_t unit, const Multiply &multiply) {
        if constexpr (Shape::IS_LAYER) {
            walk_layer(unit, multiply);
        } else {
            walk_product(multiply);
        }
    }

    template <int WORDS>
    __device__ void sum_in_tensor_cores(uint32_t unit, uint32_t (&words)[WORDS]) {
        Stage previous = {};
        walk_steps(unit, [&](auto instruction, const Stage &stage, bool adds) {
            instruction.start(words, stage.start, stage.start + a_to_b, adds);
            ptx::wgmma_wait_group<1>(); // the stage before this one is now free
            release(previous, adds);
            previous = stage;
        });
        ptx::wait_for_accumulators(words);
        release(previous);
    }

    __device__ void sum(uint32_t unit) {
        if constexpr (Shape::MAINLOOP == Mainloop::PLAIN ||
                      Shape::MAINLOOP == Mainloop::OF_DIGITS) {
            if constexpr (IS_CUDA_12) { // which would first define the accumulators inside the loop
#pragma unroll
                for (uint32_t &sum : accumulators) sum = 0;
                ptx::wait_for_accumulators(accumulators);
            }
            sum_in_tensor_cores(unit, accumulators);
        } else if constexpr (Shape::MAINLOOP == Mainloop::IN_HALF) {
            uint32_t pairs[Shape::ACCUMULATORS / 2] = {};
            // Or the zeros sink into the first of two loops, and ptxas serializes the products.
            if constexpr (Shape::IS_LAYER) ptx::wait_for_accumulators(pairs);
            sum_in_tensor_cores(unit, pairs);
#pragma unroll
            for (int i = 0; i < Shape::ACCUMULATORS; i++) {
                accumulators[i] = __float_as_uint(__ushort_as_half(pairs[i / 2] >> i % 2 * 16));
            }
        } else if constexpr (Shape::MAINLOOP == Mainloop::OF_COMPONENTS) {
#pragma unroll
            for (uint32_t &sum : accumulators) sum = 0;
            walk_product(
                [&](auto instruction, StageCursor &position) { add_terms(instruction, position); });
        } else {
#pragma unroll
            for (uint32_t &sum : accumulators) sum = 0;
            walk_steps(unit, [&](auto instruction, const Stage &stage, bool) {
                add_promoted(instruction, stage);
            });
        }
    }

    // A stage has one term of both operands. The smallest pairs come first, and each step starts
    // from zero, so that the tensor cores chop little of it.
    template <class Instruction>
    __device__ void add_terms(Instruction instruction, StageCursor &position) {
        constexpr bool HAS_THIRD = Instruction::COMPONENTS == 3;
        uint32_t partial[Shape::ACCUMULATORS] = {};
        // In the caller's order, or the result's layout would change its bits.
        const auto add_pair = [&](const Stage &of_a, const Stage &of_b, bool adds = true) {
            const bool swaps = arguments.is_transposed;
            instruction.start(partial, swaps ? of_b.start : of_a.start,
                              (swaps ? of_a.start : of_b.start) + a_to_b, adds);
        };
        const Stage third = HAS_THIRD ? position.wait_until_full() : Stage();
        const Stage second = position.wait_until_full();
        if constexpr (HAS_THIRD) add_pair(second, second, false);
        const Stage first = position.wait_until_full();
        if constexpr (HAS_THIRD) {
            add_pair(third, first);
            add_pair(first, third);
        }
        add_pair(second, first, HAS_THIRD);
        if constexpr (HAS_THIRD) {
            ptx::wgmma_wait_group<1>();
            release(third);
        }
        add_pair(first, second);
        add_pair(first, first);
        ptx::wgmma_wait_group<1>();
        release(second);
        ptx::wait_for_accumulators(partial);
        release(first);
#pragma unroll
        for (int i = 0; i < Shape::ACCUMULATORS; i++)
            ptx::add_as_floats(accumulators[i], partial[i]);
    }

    // Tensor cores keep only 13 fraction bits of a float8 sum, so each step starts from zero and is
    // added here, in float32. The other consumer keeps them busy meanwhile.
    template <class Instruction>
    __device__ void add_promoted(Instruction instruction, const Stage &stage) {
        constexpr int PARTS = Shape::ACCUMULATORS / Shape::PARTIAL_SUMS;
        constexpr int PART_OF_B = Shape::N / PARTS * LINE_BYTES / ptx::DESCRIPTOR_UNIT;
        uint32_t partial[Shape::PARTIAL_SUMS] = {};
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            // Unless the second part seems to need the first's registers, it is given others, which
            // spill.
            const bool never = part > 0 && arguments.has_integer_sums;
            instruction.start(partial, stage.start, stage.start + a_to_b + part * PART_OF_B, never);
            ptx::wait_for_accumulators(partial);
            if (part == PARTS - 1) release(stage);
#pragma unroll
            for (int i = 0; i < Shape::PARTIAL_SUMS; i++)
                ptx::add_as_floats(accumulators[part * Shape::PARTIAL_SUMS + i], partial[i]);
        }
    }
};
