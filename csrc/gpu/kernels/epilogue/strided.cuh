// The epilogue for a few neighbours in the result, with its arrays in global memory at any strides.
#pragma once

#include "gpu/kernels/epilogue/apply.cuh"
#include "gpu/kernels/grid.cuh"

// Neighbours along a row or a column: the addresses of the first, and how many lie in the result.
struct ResultRun {
    const char *c;
    char *d;
    int64_t c_stride, d_stride;
    int count;
};

template <int COUNT> struct LinearInputs {
    static constexpr EpilogueClass CLASS = EPILOGUE_LINEAR;
    const DeviceEpilogue &epilogue;
    const ResultRun &run;

    __device__ static constexpr bool has_alpha() { return true; }

    template <class Number, class Action> __device__ void for_each_c(const Action &act) const {
        if (!epilogue.c.data) return;
        with_stored_type<Number>(epilogue.c.type, [&](auto zero) {
            using Stored = decltype(zero);
            Stored addends[COUNT]; // all loaded before any is used
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                addends[i] = i < run.count ? read_global<Stored>(run.c + i * run.c_stride) : zero;
#pragma unroll
            for (int i = 0; i < COUNT; i++) act(i, Number(addends[i]));
        });
    }

    template <class Number>
    __device__ void store(const Number (&values)[COUNT], int64_t past_d = 0) const {
        with_stored_type<Number>(epilogue.d.type, [&](auto zero) {
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                if (i < run.count)
                    write_global(run.d + past_d + i * run.d_stride, decltype(zero)(values[i]));
            }
        });
    }

    template <class Number>
    __device__ void store_preactivation(const Number (&values)[COUNT],
                                        Preactivation which = OF_WEIGHT) const {
        if (const int64_t past_d = epilogue.to_preactivation[which]) store(values, past_d);
    }
};

// The run lies along a column. Scaled operands have no wide sums, whose kernels have no register to
// spare.
template <int COUNT, bool MAY_BE_SCALED = true> struct FullInputs : LinearInputs<COUNT> {
    static constexpr EpilogueClass CLASS = EPILOGUE_FULL;
    const BatchIndex &matrix;
    int64_t row, column;

    __device__ static constexpr bool defers_activation() { return false; }

    template <class Number, class Action> __device__ void for_each_vector(const Action &act) const {
        if (!this->epilogue.vectors) return;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if (i >= this->run.count) break;
            // An absent bias leaves even a zero's sign alone.
            act(i, read(ROLE_WEIGHT_SCALE, i, Number(1)), read(ROLE_X_SCALE, i, Number(1)),
                read(ROLE_BIAS, i, Number(-0.0)));
        }
    }

    template <class Number> __device__ Number read(Role role, int i, Number value_if_absent) const {
        const Matrices &vector = VECTOR_INPUT(this->epilogue, role);
        Number value = value_if_absent;
        if (!vector.data || (!MAY_BE_SCALED && role != ROLE_BIAS)) return value;
        const char *at =
            role == ROLE_X_SCALE ? matrix.element(vector, 0, 0) : matrix.of_expert(vector);
        const bool is_row = vector.extent == EXTENT_ROW;
        at += (is_row ? column : row + i) * (is_row ? vector.column_stride : vector.row_stride);
        if (role != ROLE_BIAS)
            return vector.type == TYPE_F32 ? read_global<float>(at) : read_global<Number>(at);
        with_stored_type<Number>(
            vector.type, [&](auto zero) { value = Number(read_global<decltype(zero)>(at)); });
        return value;
    }
};

template <class Number, class Sum, int COUNT, class Inputs>
__device__ __forceinline__ void finish_run_in(const Vector<Sum, COUNT> &sums,
                                              const Inputs &inputs) {
    Vector<Number, COUNT> numbers;
#pragma unroll
    for (int i = 0; i < COUNT; i++) numbers.values[i] = Number(sums.values[i]);
    apply_epilogue(inputs.epilogue, numbers.values, inputs);
    inputs.store(numbers.values);
}

// From a kernel's sums to the result.
template <class Sum, int COUNT, class Inputs>
__device__ __forceinline__ void finish_run(const Vector<Sum, COUNT> &sums, const Inputs &inputs) {
    if constexpr (sizeof(Sum) == 8) {
        finish_run_in<Sum>(sums, inputs);
    } else if constexpr (std::is_integral_v<Sum>) {
        if (inputs.epilogue.type == TYPE_I32) return finish_run_in<uint32_t>(sums, inputs);
        finish_run_in<float>(reinterpret_cast<const Vector<int32_t, COUNT> &>(sums), inputs);
    } else {
        finish_run_in<float>(sums, inputs);
    }
}
