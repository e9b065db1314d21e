// A warpgroup that multiplies 64 rows of each of its block's tiles, and applies the epilogue to
// them.
#pragma once

#include "gpu/kernels/residues/store.cuh"
#include "gpu/kernels/sm90/bins.cuh"
#include "gpu/kernels/sm90/deferred_store.cuh"
#include "gpu/kernels/sm90/direct_store.cuh"
#include "gpu/kernels/sm90/mainloop.cuh"
#include "gpu/kernels/sm90/split_k.cuh"
#include "gpu/kernels/sm90/tile_inputs.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

template <class Shape> class Consumer {
    using Tile = typename Shape::Scheduler::Tile;
    using Values = uint32_t[Shape::ACCUMULATORS];
    static constexpr bool HAS_VECTORS = Shape::HAS_VECTORS;
    static constexpr bool MAY_SUM_INTEGERS =
        (Shape::MAINLOOP == Mainloop::PLAIN && !Shape::PAIRS) ||
        Shape::MAINLOOP == Mainloop::OF_DIGITS;
    static constexpr bool MAY_STORE_INTEGERS = MAY_SUM_INTEGERS && !HAS_VECTORS;

  public:
    __device__ __forceinline__ Consumer(const Arguments &arguments, const SharedPlan<Shape> &shared,
                                        unsigned warp)
        : arguments(arguments), shared(shared), warp(warp), store(arguments, own_subtile_rows()),
          stages(arguments, shared.stage(), warp) {}

    __device__ __forceinline__ void run() {
        shared.wait_until_initialized();
        if constexpr (Shape::EPILOGUE == EPILOGUE_REDUCING) {
            reduce_tiles();
        } else {
            store_tiles();
        }
    }

  private:
    const Arguments &arguments;
    const SharedPlan<Shape> &shared;
    unsigned warp;
    DeferredStore<Shape> store;
    ConsumerStages stages;
    typename TileInputs<Shape>::Vectors vectors;
    Values accumulators;

    __device__ __forceinline__ void store_tiles() {
        // The first tile's vectors and scales are read before any operand has arrived.
        if constexpr (HAS_VECTORS || Shape::MAINLOOP == Mainloop::BLOCK_SCALED)
            ptx::griddepcontrol_wait();
        if (Shape::MAINLOOP == Mainloop::OF_COMPONENTS && warp / 4 == 1) ptx::pass_turn(1);
        if constexpr (Shape::RAGGED == RAGGED_ROWS) {
            constexpr int WARPS = 4 * Shape::CONSUMERS;
            clear_spare_rows(arguments.offsets, arguments.epilogue, arguments.n,
                             blockIdx.x * WARPS + warp, gridDim.x * WARPS);
        }
        for (const Tile tile : Shape::scheduler(arguments)) {
            if (sits_out<Shape>(warp / 4, tile.place())) {
                pass_stages_of(tile);
                continue;
            }
            sum(tile);
            if constexpr (Shape::MAINLOOP == Mainloop::OF_RESIDUES) {
                store_residues_of(tile);
            } else {
                // A cluster that splits K has only one tile.
                if (arguments.schedule.cluster.k > 1 && !gather()) return leave();
                finish(tile);
            }
        }
#pragma unroll 1
        while (!store.is_empty()) store.send_next();
        leave();
    }

    __device__ __forceinline__ void sum(const Tile &tile) {
        const auto steps = [&](int count) {
            return [&, count](const auto &multiply) { for_each_step(tile, count, multiply); };
        };
        if constexpr (Shape::MAINLOOP == Mainloop::IN_RUNS) {
            constexpr int RUN = LONGEST_CHOPPED_SUM * 2 / LINE_BYTES;
#pragma unroll
            for (uint32_t &total : accumulators) total = __float_as_uint(-0.0F);
#pragma unroll 1
            for (int left = tile.steps.count; left > 0; left -= RUN) {
                Values partial;
                prepare_to_sum(partial);
                sum_in_tensor_cores(partial, stages, steps(min(left, RUN)));
#pragma unroll
                for (int i = 0; i < Shape::ACCUMULATORS; i++)
                    ptx::add_as_floats(accumulators[i], partial[i]);
            }
        } else {
            mainloop<Shape>(accumulators, stages, arguments, own_place(tile),
                            steps(tile.steps.count));
        }
    }

    // The warp that releases a stage must not run so far ahead that another misses its phase.
    __device__ __forceinline__ void pass_stages_of(const Tile &tile) {
#pragma unroll 1
        for (int left = tile.steps.count + arguments.stages_of_c; left > 0; left--) {
            const Stage stage = stages.cursor.wait_until_full();
            ptx::synchronize_warpgroup(warp / 4);
            stages.release(stage);
        }
    }

    __device__ __forceinline__ void reduce_tiles() {
        ptx::griddepcontrol_wait();
        if (warp / 4 == 1) ptx::pass_turn(1);
        BinReducer<Shape::ACCUMULATORS> reducer(arguments);
        for (const Tile tile : Shape::scheduler(arguments)) {
            mainloop<Shape>(accumulators, stages, arguments, own_place(tile),
                            [&](const auto &multiply) { take_turn(tile, reducer, multiply); });
            convert_integer_sums();
            reducer.store(accumulators);
        }
        leave();
    }

    // A consumer takes each tile's first steps alone. So the two end their tiles at different
    // times, and one reduces while the other multiplies. It is a loop because CUDA 12 takes many
    // minutes over a second copy of the instructions.
    template <class Reducer, class Multiply>
    __device__ __forceinline__ void take_turn(const Tile &tile, Reducer &reducer,
                                              const Multiply &multiply) {
        constexpr int STEPS_ALONE = 2;
        const int end = tile.steps.count;
        ptx::wait_for_turn(stages.warpgroup);
#pragma unroll 1
        for (int step = 0, until = min(STEPS_ALONE, end); step < end; until = end) {
            const bool has_turn = step == 0;
            take_steps(step, until, multiply);
            if (!has_turn) break;
            ptx::pass_turn(stages.warpgroup);
            reducer.fetch(own_place(tile));
        }
    }

    __device__ __forceinline__ Stage own_subtile_rows() const {
        const Stage subtile = shared.subtile(warp / 4);
        return {subtile.start + warp % 4 * WARP_ROWS * LINE_BYTES, subtile.barriers};
    }

    __device__ __forceinline__ TilePlace own_place(const Tile &tile) const {
        TilePlace place = tile.place();
        place.row += warp * WARP_ROWS;
        return place;
    }

    // Runs of steps alternate with the parts of the last tile, until those have all left.
    template <class Multiply>
    __device__ __forceinline__ void for_each_step(const Tile &tile, int end,
                                                  const Multiply &multiply) {
        int step = 0;
#pragma unroll 1
        for (unsigned due = arguments.first_due[warp / 4];
             !store.is_empty() || (!HAS_VECTORS && step < end); due += arguments.pace) {
            take_steps(step, store.is_empty() ? end : min(int(due / TICKS_PER_STEP), end),
                       multiply);
            if (!store.is_empty()) store.send_next();
        }
        if constexpr (HAS_VECTORS) { // which take the registers that it has left
            vectors.fetch(arguments, own_place(tile));
            take_steps(step, end, multiply);
        }
    }

    template <class Multiply>
    __device__ __forceinline__ void take_steps(int &step, int end, const Multiply &multiply) {
        if (step >= end) return;
        with_instruction<Shape>(arguments.instruction, [&](auto instruction) {
            StageCursor cursor =
                stages.cursor; // or the compiler keeps a copy of it for each instruction
#pragma unroll 1
            do {
                multiply(instruction, cursor, step > 0);
                step += Shape::MAINLOOP == Mainloop::OF_COMPONENTS ? instruction.COMPONENTS : 1;
            } while (step < end);
            stages.cursor = cursor;
        });
    }

    // Returns whether this warpgroup has the totals, to store them.
    __device__ __forceinline__ bool gather() {
        const bool stores = stores_rows_of(warp / 4, arguments.schedule);
        gather_accumulators<Shape::CONSUMERS * WARPGROUP>(
            accumulators, arguments.has_integer_sums, arguments.schedule.cluster.k,
            shared.stage().start + arguments.partial_sums_offset, stores,
            warp * WARP_ROWS < arguments.m);
        return stores;
    }

    // A block's shared memory must outlive its partners' last use of it.
    __device__ __forceinline__ void leave() const {
        if (arguments.sharing_blocks * arguments.schedule.cluster.k > 1)
            ptx::cluster_barrier_relaxed();
    }

    __device__ __forceinline__ void store_residues_of(const Tile &tile) const {
        const TilePlace place = own_place(tile);
        const Matrices &d = arguments.epilogue.d;
        store_residues(accumulators,
                       reducer_of_plane(arguments.filter.verdicts.is_complex, place.group[2]),
                       place.element(d, 0, 0), d.row_stride, arguments.m - place.row,
                       arguments.n - place.column);
    }

    __device__ __forceinline__ void finish(const Tile &tile) {
        if constexpr (Shape::MAINLOOP == Mainloop::OF_COMPONENTS) {
            if (arguments.largest[ROLE_A].data) unscale(accumulators, arguments, own_place(tile));
            unshift(accumulators, arguments.predicate);
        }
        if constexpr (Shape::PAIRS) {
            pair(tile);
        } else if constexpr (HAS_VECTORS) {
            // The vectors' multiply-adds then put each value straight where the store holds it.
            convert_integer_sums();
            float numbers[Shape::ACCUMULATORS];
            Values values;
#pragma unroll
            for (int i = 0; i < Shape::ACCUMULATORS; i++)
                numbers[i] = __uint_as_float(accumulators[i]);
            apply_epilogue_to(numbers);
#pragma unroll
            for (int i = 0; i < Shape::ACCUMULATORS; i++) values[i] = __float_as_uint(numbers[i]);
            send(tile, values);
        } else {
            if (Shape::MAINLOOP != Mainloop::OF_DIGITS && arguments.changes_sums) change_sums();
            send(tile, accumulators);
        }
    }

    // Each part of the store gets SUBTILE_WORDS of the weight's values, and then the gate's.
    __device__ __forceinline__ void pair(const Tile &tile) {
        constexpr int HALF = Shape::ACCUMULATORS / 2;
        auto &sums = reinterpret_cast<float (&)[Shape::ACCUMULATORS]>(accumulators);
        if (arguments.epilogue.vectors) {
            vectors.for_each(arguments.epilogue, [&](int i, float, float x_scale, float bias) {
                sums[i] = with_vectors(sums[i], 1.0F, x_scale, bias);
                sums[HALF + i] = with_vectors(sums[HALF + i], 1.0F, x_scale, -0.0F);
                settle(sums[i]);
                settle(sums[HALF + i]);
            });
        }
        Values values;
#pragma unroll
        for (int i = 0; i < Shape::ACCUMULATORS; i++) {
            const int run = i / SUBTILE_WORDS;
            values[i] = accumulators[run % 2 * HALF + run / 2 * SUBTILE_WORDS + i % SUBTILE_WORDS];
        }
        send(tile, values);
    }

    __device__ __forceinline__ void change_sums() {
        if constexpr (MAY_STORE_INTEGERS) {
            if (arguments.epilogue.type == TYPE_I32) return apply_epilogue_to(accumulators);
        }
        convert_integer_sums();
        apply_epilogue_to(reinterpret_cast<float (&)[Shape::ACCUMULATORS]>(accumulators));
    }

    __device__ __forceinline__ void convert_integer_sums() {
        if (MAY_SUM_INTEGERS && arguments.has_integer_sums) {
#pragma unroll
            for (uint32_t &sum : accumulators) ptx::convert_to_float(sum);
        }
    }

    template <class Number>
    __device__ __forceinline__ void apply_epilogue_to(Number (&values)[Shape::ACCUMULATORS]) {
        apply_epilogue(arguments.epilogue, values,
                       TileInputs<Shape>{arguments, vectors, stages, shared.stage().start, warp});
    }

    __device__ __forceinline__ void send(const Tile &tile, const Values &values) {
        if (arguments.word == Word::NONE) {
            const TilePlace place = own_place(tile);
            if (place.row < place.end_row && int(warp) * WARP_ROWS >= place.repeated_rows)
                store_directly<Shape::EPILOGUE, MAY_STORE_INTEGERS>(values, place, arguments,
                                                                    {own_subtile_rows().start});
            if constexpr (HAS_VECTORS && !IS_CUDA_12 && Shape::N < 256) {
#pragma unroll
                for (uint32_t &sum : accumulators) sum = 0; // which frees their registers for that
            }
        }
        store.defer(values, arguments.word != Word::NONE);
    }
};
