// The epilogue as a pass of its own: for result types that the kernels do not write, and for split
// K, whose planes of partial sums it adds in a fixed order.
#include "gpu/kernels/layer.cuh"
#include "gpu/ptx/launch_order.cuh"

namespace {

constexpr int THREADS = 256;

// Loads many planes before it adds any, since each load waits for L2.
template <class Total, class Stored>
__device__ Total add_planes(const ResultShape &shape, const char *sum) {
    constexpr int AT_ONCE = 32 * 4 / (sizeof(Stored) < 4 ? 8 : sizeof(Stored));
    if (shape.planes == 1) return Total(read<Stored>(sum));
    Total total = 0;
#pragma unroll 1
    for (int64_t left = shape.planes; left > 0; left -= AT_ONCE) {
        Stored parts[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++, sum += shape.plane_stride)
            parts[i] = i < left ? read<Stored>(sum) : Stored();
#pragma unroll
        for (const Stored part : parts) total += Total(part);
    }
    return total;
}

template <class Number> __device__ Number total_as(const Finish &finish, const char *sum) {
    const Type type = finish.sums.type;
    const ResultShape &shape = finish.shape;
    if constexpr (std::is_floating_point_v<Number>) {
        if (type == TYPE_F64) return Number(add_planes<double, double>(shape, sum));
        if (type == TYPE_F32) return add_planes<float, float>(shape, sum);
        if (type == TYPE_F16) return add_planes<float, half>(shape, sum);
    }
    const uint64_t total = type == TYPE_I32 ? add_planes<uint64_t, int32_t>(shape, sum)
                                            : add_planes<uint64_t, uint64_t>(shape, sum);
    return type == TYPE_U64 ? Number(total) : Number(static_cast<int64_t>(total));
}

template <class Number>
__device__ Number through_layer(const Layer &layer, Number sum, const BatchIndex &matrix,
                                int64_t row, int64_t column) {
    Vector<Number, 1> number = {scaled_and_biased(sum, read_row_scale(layer, matrix, row),
                                                  read_column_scale(layer, column),
                                                  read_bias<Number>(layer, column))};
    activate(layer.activation, number);
    return number.values[0];
}

template <class Number>
__global__ void __launch_bounds__(THREADS) finish_kernel(const Finish finish, const int size) {
    ptx::let_next_kernel_start();
    int64_t number = block_number() * THREADS + threadIdx.x;
    const int64_t column = take_digit(number, finish.shape.n);
    const int64_t row = take_digit(number, finish.shape.m);
    const BatchIndex matrix = BatchIndex::take(number, finish.shape);
    if (number > 0) return;

    const Epilogue &epilogue = finish.epilogue;
    const char *sum = matrix.element(finish.sums, row, column);
    ptx::wait_for_previous_kernel();
    const auto total = total_as<Number>(finish, sum);
    Number value = scaled(epilogue.alpha, total);
    if constexpr (std::is_floating_point_v<Number>) {
        if (epilogue.layer.exists)
            value = through_layer(epilogue.layer, total, matrix, row, column);
    }
    if (epilogue.c.data) {
        const char *c = matrix.element(epilogue.c, row, column);
        with_stored_type<Number>(epilogue.c.type, [&](auto stored) {
            value += scaled(epilogue.beta, Number(read<decltype(stored)>(c)));
        });
    }
    const uint64_t bits = encode_as(value, epilogue.d.type);
    char *d = matrix.element(epilogue.d, row, column);
    if (size == 1) write(d, static_cast<uint8_t>(bits));
    if (size == 2) write(d, static_cast<uint16_t>(bits));
    if (size == 4) write(d, static_cast<uint32_t>(bits));
    if (size == 8) write(d, bits);
}

template <class Number> Status launch_in(const Finish &finish, void *stream) {
    const int64_t elements = matrix_count(finish.shape) * finish.shape.m * finish.shape.n;
    return launch_kernel<finish_kernel<Number>>({pieces(elements, THREADS), THREADS, 0, 1, true},
                                                stream, finish, type_size(finish.epilogue.d.type));
}

} // namespace

Status launch_finish(const Finish *finish, void *stream) {
    switch (finish->epilogue.type) {
    case TYPE_F32: return launch_in<float>(*finish, stream);
    case TYPE_F64: return launch_in<double>(*finish, stream);
    case TYPE_I32: return launch_in<uint32_t>(*finish, stream);
    default: return launch_in<uint64_t>(*finish, stream);
    }
}
