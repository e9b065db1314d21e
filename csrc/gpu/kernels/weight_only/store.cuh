// The epilogue for a transposed product's sums. A lane has two neighbouring outputs of each of its
// rows of x, and a warp's access is 16 neighbours in each of four rows.
#pragma once

#include "gpu/kernels/epilogue/fragment.cuh"
#include "gpu/kernels/weight_only/widen.cuh"
#include "gpu/kernels/with_constant.cuh"
#include "gpu/ptx/in_place.cuh"

struct TransposedOffsets {
    __device__ Offset operator()(int run) const { return {run / 2 * 8 + run % 2, 0}; }
};

template <int COUNT>
struct TransposedInputs : FragmentInputs<COUNT / 2, 2, 1, true, TransposedOffsets> {
    static constexpr EpilogueClass CLASS = EPILOGUE_FULL;
    const BatchIndex &matrix;
    int64_t row, column;

    __device__ static constexpr bool defers_activation() { return false; }

    template <class Number, class Action> __device__ void for_each_vector(const Action &act) const {
        const DeviceEpilogue &epilogue = this->epilogue;
        if (!epilogue.vectors) return;
        const Offset left = this->place.left;
        const ResultRun no_run = {};
        const auto read = [&](Role role, int down, int across, float if_absent) {
            const FullInputs<1> inputs = {{epilogue, no_run}, matrix, row, column + across};
            return inputs.read(role, min(down, left.rows - 1), if_absent);
        };
        const float biases[] = {read(ROLE_BIAS, 0, 0, -0.0F),
                                read(ROLE_BIAS, 0, left.columns > 1, -0.0F)};
        const auto with_scales = [&](auto scale_of) {
#pragma unroll
            for (int i = 0; i < COUNT; i++) act(i, 1, scale_of(i / 2), biases[i % 2]);
        };
        if (!VECTOR_INPUT(epilogue, ROLE_X_SCALE).data)
            return with_scales([](int) { return 1.0F; });
        with_scales([&](int run) { return read(ROLE_X_SCALE, this->offset_of(run).rows, 0, 1); });
    }

    __device__ void store_preactivation(const float (&values)[COUNT]) const {
        if (!this->epilogue.to_preactivation[OF_WEIGHT]) return;
        FragmentPlace beside = this->place;
        beside.d += this->epilogue.to_preactivation[OF_WEIGHT];
        const FragmentInputs<COUNT / 2, 2, 1, true, TransposedOffsets> inputs = {
            this->epilogue, beside, this->offset_of};
        inputs.store(values);
    }
};

// What the launcher works out.
struct TransposedStore {
    DeviceEpilogue epilogue;
    int64_t n, slice_stride;
    bool has_aligned_pairs;

    static TransposedStore of(const Launch &launch) {
        const ResultShape &shape = launch.shape;
        const int pair_bytes = 2 * type_size(launch.epilogue.d.type);
        return {launch.epilogue, shape.n, shape.slice_stride,
                has_aligned_runs(launch, 2) &&
                    launch.epilogue.to_preactivation[OF_WEIGHT] % pair_bytes == 0};
    }

    // `row` and `column` are the warp's first, in the result. One part's code serves them all,
    // since it is run only once for each tile, and so is mostly not in the cache.
    template <int COUNT>
    __device__ __forceinline__ void operator()(const uint32_t (&sums)[COUNT],
                                               const BatchIndex &matrix, int64_t slice, int64_t row,
                                               int64_t column, int64_t end_row) const {
        constexpr int PART =
            COUNT == 8 || COUNT > 64 ? 8 : MOST_ACTIVATED_AT_ONCE; // as registers allow
        const unsigned lane = threadIdx.x % WARP;
        row += lane % 4 * 2;
        column += lane / 4 * 2;
        if (column >= n) return;
#pragma unroll 1
        for (int part = 0; part < COUNT / PART && row < end_row; part++, row += 2 * PART) {
            float taken[PART], values[PART];
            with_constant<0, COUNT / PART - 1>(part, [&](auto known) {
#pragma unroll
                for (int i = 0; i < PART; i++) taken[i] = ptx::copied(sums[known.value * PART + i]);
            });
#pragma unroll
            for (int i = 0; i < PART; i++) {
                const int at = i / 4 * 4 + i % 2 * 2 + i / 2 % 2;
                values[i] = swaps_rows(lane) ? taken[at ^ 2] : taken[at];
            }
            finish_part(values, matrix, slice, row, column, end_row);
        }
    }

    template <int COUNT>
    __device__ __forceinline__ void finish_part(float (&values)[COUNT], const BatchIndex &matrix,
                                                int64_t slice, int64_t row, int64_t column,
                                                int64_t end_row) const {
        const FragmentPlace place = {
            matrix.element(epilogue.c, row, column),
            matrix.element(epilogue.d, row, column) + slice * slice_stride,
            {int(min(end_row - row, int64_t{2 * COUNT})), int(min(n - column, int64_t{2}))},
            has_aligned_pairs};
        const TransposedOffsets offsets = {};
        const TransposedInputs<COUNT> inputs = {{epilogue, place, offsets}, matrix, row, column};
        apply_epilogue(epilogue, values, inputs);
        inputs.store(values);
    }
};

// A row of the kernel table. Its tile is `rows` of x by `outputs`.
template <class X>
constexpr Kernel weight_only_row(const char *name, Backend backend, int rows, int outputs,
                                 bool promotes, float rate, decltype(Kernel::gpu) gpu) {
    const Type x = std::is_same_v<X, half> ? TYPE_F16 : TYPE_BF16;
    return {name, backend, &WEIGHT_ONLY, TYPE_BIT(x), TYPE_NONE, TYPE_F32, promotes,
            rows, outputs, WEIGHT_STEP,  rate,        gpu,       {}};
}
