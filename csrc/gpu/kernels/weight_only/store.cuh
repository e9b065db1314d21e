// The epilogue for a transposed product's sums. A lane has two neighbouring outputs of each of its
// rows of x, and a warp's access is 16 neighbours in each of four rows.
#pragma once

#include "gpu/kernels/epilogue/fragment.cuh"
#include "gpu/kernels/weight_only/widen.cuh"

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
        if (!this->epilogue.to_preactivation) return;
        FragmentPlace beside = this->place;
        beside.d += this->epilogue.to_preactivation;
        const FragmentInputs<COUNT / 2, 2, 1, true, TransposedOffsets> inputs = {
            this->epilogue, beside, this->offset_of};
        inputs.store(values);
    }
};

// What the launcher works out.
struct TransposedStore {
    DeviceEpilogue epilogue;
    int64_t m, n, slice_stride;
    bool has_aligned_pairs;

    static TransposedStore of(const Launch &launch) {
        const ResultShape &shape = launch.shape;
        const int pair_bytes = 2 * type_size(launch.epilogue.d.type);
        return {launch.epilogue, shape.m, shape.n, shape.slice_stride,
                has_aligned_runs(launch, 2) && launch.epilogue.to_preactivation % pair_bytes == 0};
    }

    // `row` and `column` are the warp's first, in the result.
    template <int COUNT>
    __device__ __forceinline__ void operator()(const float (&sums)[COUNT], const BatchIndex &matrix,
                                               int64_t slice, int64_t row, int64_t column) const {
        const unsigned lane = threadIdx.x % WARP;
        row += lane % 4 * 2;
        column += lane / 4 * 2;
        if (row >= m || column >= n) return;
        float values[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const int at = i / 4 * 4 + i % 2 * 2 + i / 2 % 2;
            values[i] = swaps_rows(lane) ? sums[at ^ 2] : sums[at];
        }
        const FragmentPlace place = {
            matrix.element(epilogue.c, row, column),
            matrix.element(epilogue.d, row, column) + slice * slice_stride,
            {int(min(m - row, int64_t{2 * COUNT})), int(min(n - column, int64_t{2}))},
            has_aligned_pairs};
        const TransposedOffsets offsets;
        const TransposedInputs<COUNT> inputs = {{epilogue, place, offsets}, matrix, row, column};
        apply_epilogue(epilogue, values, inputs);
        inputs.store(values);
    }
};

// A row of the kernel table. Its tile is `rows` of x by `outputs`.
template <class X>
constexpr Kernel weight_only_row(const char *name, Backend backend, int rows, int outputs,
                                 float rate, decltype(Kernel::gpu) gpu) {
    const Type x = std::is_same_v<X, half> ? TYPE_F16 : TYPE_BF16;
    return {name, backend, &WEIGHT_ONLY, TYPE_BIT(x), TYPE_NONE, TYPE_F32, true,
            rows, outputs, WEIGHT_STEP,  rate,        gpu,       {}};
}
