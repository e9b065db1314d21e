// The epilogue as a pass of its own: for result types that the kernels do not write, and for split
// K, whose planes of partial sums it adds in a fixed order.
#include "gpu/kernels/epilogue.cuh"
#include "gpu/kernels/grid.cuh"

namespace {

constexpr int THREADS = 256;

template <class Total> __device__ Total add_planes(const Finish &finish, const char *sum) {
    Total total = 0;
#pragma unroll 4
    for (int64_t plane = 0; plane < finish.shape.planes; plane++) {
        const char *at = sum + plane * finish.shape.plane_stride;
        if constexpr (std::is_integral_v<Total>) {
            total += finish.sums.type == TYPE_I32 ? Total(read<int32_t>(at)) : read<Total>(at);
        } else if constexpr (std::is_same_v<Total, float>) {
            total += read_addend<float>(at, finish.sums.type);
        } else {
            total += read<Total>(at);
        }
    }
    return total;
}

template <class Number> __device__ Number total_as(const Finish &finish, const char *sum) {
    const Type type = finish.sums.type;
    if constexpr (std::is_floating_point_v<Number>) {
        if (type == TYPE_F64) return Number(add_planes<double>(finish, sum));
        if (type == TYPE_F32 || type == TYPE_F16) return add_planes<float>(finish, sum);
    }
    const auto total = add_planes<uint64_t>(finish, sum);
    return type == TYPE_U64 ? Number(total) : Number(static_cast<int64_t>(total));
}

template <class Number>
__global__ void __launch_bounds__(THREADS) finish_kernel(const Finish finish, const int size) {
    int64_t number = block_number() * THREADS + threadIdx.x;
    const int64_t column = take_digit(number, finish.shape.n);
    const int64_t row = take_digit(number, finish.shape.m);
    const BatchIndex matrix = BatchIndex::take(number, finish.shape);
    if (number > 0) return;

    const Epilogue &epilogue = finish.epilogue;
    const auto total = total_as<Number>(finish, matrix.element(finish.sums, row, column));
    Number value = scaled(epilogue.alpha, total);
    if (epilogue.c.data) {
        const char *c = matrix.element(epilogue.c, row, column);
        value += scaled(epilogue.beta, read_addend<Number>(c, epilogue.c.type));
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
    return launch_blocks<finish_kernel<Number>>(pieces(elements, THREADS), THREADS, 0, stream,
                                                finish, type_size(finish.epilogue.d.type));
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
