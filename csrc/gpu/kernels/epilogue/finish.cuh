// What the kernels of the finish step share.
#pragma once

#include "gpu/kernels/epilogue/complex.cuh"

// For a product with a gate or with experts.
Status launch_finish_rows(const Finish &finish, void *stream);

// Loads many slices before it adds any, since each load waits for L2.
template <class Total, class Stored>
__device__ Total add_slices(const ResultShape &shape, const char *sum) {
    constexpr int AT_ONCE = 32 * 4 / (sizeof(Stored) < 4 ? 8 : sizeof(Stored));
    if (shape.slices == 1) return Total(read<Stored>(sum));
    Total total = 0;
#pragma unroll 1
    for (int64_t left = shape.slices; left > 0; left -= AT_ONCE) {
        Stored parts[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++, sum += shape.slice_stride)
            parts[i] = i < left ? read<Stored>(sum) : Stored();
        if constexpr (std::is_same_v<Total, float>) {
            total += add_pairwise<float, AT_ONCE>([&](int i) { return float(parts[i]); });
        } else {
#pragma unroll
            for (const Stored part : parts) total += Total(part);
        }
    }
    return total;
}

template <class Number>
__device__ Number add_float_slices(const Finish &finish, const ResultShape &shape,
                                   const char *sum) {
    const Type type = finish.sums.type;
    if (type == TYPE_F64) return Number(add_slices<double, double>(shape, sum));
    if (type == TYPE_F16) return add_slices<float, half>(shape, sum);
    return finish.adds_in_float64 ? float(add_slices<double, float>(shape, sum))
                                  : add_slices<float, float>(shape, sum);
}

template <class Bits, int COUNT>
__device__ void write_bits(const uint64_t (&bits)[COUNT], const ResultRun &run) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if (i < run.count) write_global(run.d + i * run.d_stride, static_cast<Bits>(bits[i]));
    }
}

// The finish step writes every type.
template <class Inputs> struct OfAnyType : Inputs {
    int size; // of the result's elements

    template <class Number, int COUNT>
    __device__ void store(const Number (&values)[COUNT], int64_t past_d = 0) const {
        uint64_t bits[COUNT];
        with_encoder<Number>(this->epilogue.d.type, [&](auto encode) {
#pragma unroll
            for (int i = 0; i < COUNT; i++) bits[i] = encode(values[i]);
        });
        ResultRun run = this->run;
        run.d += past_d;
        if (size == 1) write_bits<uint8_t>(bits, run);
        if (size == 2) write_bits<uint16_t>(bits, run);
        if (size == 4) write_bits<uint32_t>(bits, run);
        if (size == 8) write_bits<uint64_t>(bits, run);
    }

    template <class Number, int COUNT>
    __device__ void store_preactivation(const Number (&values)[COUNT],
                                        Preactivation which = OF_WEIGHT) const {
        if (const int64_t past_d = this->epilogue.to_preactivation[which]) store(values, past_d);
    }
};

template <class Number, int COUNT, class Inputs>
__device__ void finish_totals(Number (&totals)[COUNT], const Inputs &given, int size) {
    const OfAnyType<Inputs> inputs = {given, size};
    apply_epilogue(inputs.epilogue, totals, inputs);
    inputs.store(totals);
}
