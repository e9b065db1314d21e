// The epilogue as a pass of its own: for result types that the kernels do not write, and for split
// K, whose slices of partial sums it adds in a fixed order.
#include "gpu/kernels/epilogue/complex.cuh"
#include "gpu/kernels/epilogue/finish.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "problem/formulas/unwrap.h"

namespace {

constexpr int THREADS = 256;

template <class Number> __device__ Number from_integer(const Finish &finish, uint64_t total) {
    return finish.is_unsigned ? Number(total) : Number(static_cast<int64_t>(total));
}

// The integer total of one element, as a Number.
template <class Number>
__device__ Number unwrapped(const Finish &finish, uint64_t total, const BatchIndex &matrix,
                            int64_t row, int64_t column) {
    if constexpr (std::is_floating_point_v<Number>) {
        if (finish.estimates.data && predicate_holds(&finish.estimate_predicate)) {
            const char *part = matrix.element(finish.estimates, row, column);
            double estimate = 0;
#pragma unroll 1
            for (int64_t slice = 0; slice < finish.shape.slices; slice++)
                estimate += read<double>(part + slice * finish.estimate_slice_stride);
            const double wrapped = from_integer<double>(finish, total);
            const double lost = lost_to_wrapping(wrapped, estimate);
            if (lost != 0) return Number(wrapped + lost);
        }
    }
    return from_integer<Number>(finish, total);
}

// Each diagonal of digits counts 256 times the one before it. The elements are `apart` bytes apart.
template <int COUNT>
__device__ Vector<uint64_t, COUNT> add_diagonals(const Finish &finish, const char *first,
                                                 int64_t apart, int count) {
    const ResultShape &shape = finish.shape;
    const int diagonals = min(diagonals_in_use(&finish.predicate), finish.predicate.diagonal + 1);
    Vector<uint64_t, COUNT> totals = {};
#pragma unroll 1
    for (int64_t slice = 0; slice < shape.slices; slice++, first += shape.slice_stride) {
#pragma unroll 4
        for (int diagonal = 0; diagonal < diagonals; diagonal++) {
            const char *sums = first + diagonal * shape.slices * shape.slice_stride;
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                const int64_t part = i < count ? read_global<int32_t>(sums + i * apart) : 0;
                totals.values[i] += uint64_t(part) << 8 * diagonal;
            }
        }
    }
    return totals;
}

template <class Number>
__device__ Number total_as(const Finish &finish, const char *sum, const BatchIndex &matrix,
                           int64_t row, int64_t column) {
    const Type type = finish.sums.type;
    const ResultShape &shape = finish.shape;
    if constexpr (std::is_floating_point_v<Number>) {
        if (type >= TYPE_F16) return add_float_slices<Number>(finish, shape, sum);
    }
    const uint64_t total = type == TYPE_I32 ? add_slices<uint64_t, int32_t>(shape, sum)
                                            : add_slices<uint64_t, uint64_t>(shape, sum);
    return unwrapped<Number>(finish, total, matrix, row, column);
}

template <class Number, int COUNT>
__device__ void finish_complex(Complex<Number> (&totals)[COUNT], const DeviceEpilogue &epilogue,
                               const ResultRun &run) {
    if (sizeof(Number) == 4 || epilogue.d.type == TYPE_C64)
        return finish_complex_run<float>(totals, epilogue, run);
    finish_complex_run<Number>(totals, epilogue, run);
}

template <class Number>
__device__ Complex<Number> complex_total(const Finish &finish, const char *sum,
                                         const BatchIndex &matrix, int64_t row, int64_t column) {
    const int64_t of_a = finish.to_imaginary[ROLE_A], of_b = finish.to_imaginary[ROLE_B];
    Number totals[4] = {};
#pragma unroll 1
    for (int parts = 0; parts < 4; parts++) {
        const int i = parts / 2, j = parts % 2;
        if ((i && !of_a) || (j && !of_b)) continue;
        const Number total =
            total_as<Number>(finish, sum + i * of_a + j * of_b, matrix, row, column);
#pragma unroll
        for (int own = 0; own < 4; own++) totals[own] = own == parts ? total : totals[own];
    }
    return combine_parts<Number>(of_a, of_b, [&](bool i, bool j) {
        return i ? (j ? totals[3] : totals[2]) : j ? totals[1] : totals[0];
    });
}

// Diagonals come with large results, where a thread that takes several elements is much faster.
template <bool OF_DIAGONALS> constexpr int ELEMENTS = OF_DIAGONALS ? 8 : 1;

template <class Number, bool OF_DIAGONALS>
__global__ void finish_kernel(const Finish finish, const int size) {
    constexpr int COUNT = ELEMENTS<OF_DIAGONALS>;
    ptx::launch_dependents();
    int64_t number = block_number() * THREADS + threadIdx.x;
    const int64_t across = ceil_div(finish.shape.n, COUNT), column = take_digit(number, across);
    const int64_t row = take_digit(number, finish.shape.m);
    const BatchIndex matrix = BatchIndex::take(number, finish.shape);
    if (number > 0) return;

    const DeviceEpilogue &epilogue = finish.epilogue;
    const char *sum = matrix.element(finish.sums, row, column);
    const ResultRun run = {matrix.element(epilogue.c, row, column),
                           matrix.element(epilogue.d, row, column),
                           across * epilogue.c.column_stride, across * epilogue.d.column_stride,
                           OF_DIAGONALS ? int(ceil_div(finish.shape.n - column, across)) : 1};
    Number totals[COUNT];
    ptx::griddepcontrol_wait();
    if (!guard_holds(&finish.predicate.guard)) return;
    if constexpr (OF_DIAGONALS) {
        const auto wrapped =
            add_diagonals<COUNT>(finish, sum, across * finish.sums.column_stride, run.count);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const int64_t at = column + min(i, run.count - 1) * across;
            totals[i] = unwrapped<Number>(finish, wrapped.values[i], matrix, row, at);
        }
        if constexpr (std::is_floating_point_v<Number>) {
            if (part_bits(epilogue.d)) {
                Complex<Number> widened[COUNT];
#pragma unroll
                for (int i = 0; i < COUNT; i++) widened[i] = {totals[i], 0};
                return finish_complex(widened, epilogue, run);
            }
        }
        finish_totals(totals, LinearInputs<COUNT>{epilogue, run}, size);
    } else {
        if constexpr (std::is_floating_point_v<Number>) {
            if (part_bits(epilogue.d)) {
                Complex<Number> total[] = {complex_total<Number>(finish, sum, matrix, row, column)};
                return finish_complex(total, epilogue, run);
            }
        }
        totals[0] = total_as<Number>(finish, sum, matrix, row, column);
        finish_totals(totals, FullInputs<1>{{epilogue, run}, matrix, row, column}, size);
    }
}

template <class Number, bool OF_DIAGONALS> Status launch_for(const Finish &finish, void *stream) {
    const ResultShape &shape = finish.shape;
    const int64_t threads =
        matrix_count(shape) * shape.m * ceil_div(shape.n, ELEMENTS<OF_DIAGONALS>);
    return launch_kernel<finish_kernel<Number, OF_DIAGONALS>>(
        {ceil_div(threads, THREADS), THREADS, 0, 1, true}, stream, finish,
        type_size(finish.epilogue.d.type));
}

template <class Number> Status launch_in(const Finish &finish, void *stream) {
    return finish.predicate.kind == PREDICATE_DIAGONAL ? launch_for<Number, true>(finish, stream)
                                                       : launch_for<Number, false>(finish, stream);
}

} // namespace

Status launch_finish(const Finish *finish, void *stream) {
    if (finish->gate_sums.data || finish->offsets.axis != RAGGED_NONE)
        return launch_finish_rows(*finish, stream);
    switch (finish->epilogue.type) {
    case TYPE_F32: return launch_in<float>(*finish, stream);
    case TYPE_F64: return launch_in<double>(*finish, stream);
    case TYPE_I32: return launch_in<uint32_t>(*finish, stream);
    default: return launch_in<uint64_t>(*finish, stream);
    }
}
