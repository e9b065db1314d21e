// The finish step of a product with a gate or with experts. Its results may be large, so a warp
// takes a long part of one row, and looks for that row's expert only once.
#include "gpu/kernels/epilogue/finish.cuh"
#include "gpu/kernels/scheduler/offsets.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

constexpr int THREADS = 128;
constexpr int COUNT = 8; // of a lane's elements, which lie a warp apart

template <class Number, EpilogueClass CLASS_> struct RowInputs : LinearInputs<COUNT> {
    static constexpr EpilogueClass CLASS = CLASS_;
    const BatchIndex &matrix;
    int64_t row, column;
    const Number (&gates)[COUNT];

    __device__ static constexpr bool defers_activation() { return false; }

    template <class, class Action> __device__ void for_each_vector(const Action &act) const {
        if (!epilogue.vectors) return;
        const auto read = [&](Role role, int i, Number if_absent) {
            const int64_t own = column + min(i, run.count - 1) * WARP;
            return FullInputs<1>{{epilogue, run}, matrix, row, own}.read(role, 0, if_absent);
        };
        const Number x_scale = read(ROLE_X_SCALE, 0, 1);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            act(i, read(ROLE_WEIGHT_SCALE, i, 1), x_scale, read(ROLE_BIAS, i, -0.0));
    }

    __device__ void read_gates(Number (&to)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) to[i] = gates[i];
    }
};

template <class Stored, class Number>
__device__ void read_run(Number (&to)[COUNT], const char *first, int64_t stride, int count) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        to[i] = i < count ? Number(read_global<Stored>(first + i * WARP * stride)) : 0;
}

template <class Number>
__device__ void add_up(Number (&totals)[COUNT], const Finish &finish, const ResultShape &shape,
                       const char *first, int count) {
    const Type type = finish.sums.type;
    const int64_t stride = finish.sums.column_stride;
    if (shape.slices == 1 && type == TYPE_F32) return read_run<float>(totals, first, stride, count);
    if (shape.slices == 1 && type == TYPE_I32)
        return read_run<int32_t>(totals, first, stride, count);
#pragma unroll 1
    for (int i = 0; i < COUNT; i++) {
        const char *sum = first + i * WARP * stride;
        const Number total = i >= count         ? 0
                             : type == TYPE_I32 ? Number(add_slices<int64_t, int32_t>(shape, sum))
                             : type == TYPE_I64 ? Number(add_slices<int64_t, int64_t>(shape, sum))
                                                : add_float_slices<Number>(finish, shape, sum);
#pragma unroll
        for (int own = 0; own < COUNT; own++) totals[own] = own == i ? total : totals[own];
    }
}

template <class Number>
__global__ void finish_rows(const __grid_constant__ Finish finish, const int size) {
    ptx::launch_dependents();
    ResultShape shape = finish.shape;
    int64_t number = (block_number() * THREADS + threadIdx.x) / WARP;
    const int64_t column =
        take_digit(number, ceil_div(shape.n, COUNT * WARP)) * COUNT * WARP + threadIdx.x % WARP;
    const int64_t row = take_digit(number, shape.m);
    BatchIndex matrix = BatchIndex::take(number, shape);
    if (number > 0 || column >= shape.n) return;
    const DeviceEpilogue &epilogue = finish.epilogue;
    const ResultRun run = {matrix.element(epilogue.c, row, column),
                           matrix.element(epilogue.d, row, column), WARP * epilogue.c.column_stride,
                           WARP * epilogue.d.column_stride,
                           int(min(ceil_div(shape.n - column, WARP), int64_t{COUNT}))};
    ptx::griddepcontrol_wait();

    const Offsets &offsets = finish.offsets;
    int64_t &expert = matrix.along[EXPERT_AXIS];
    if (offsets.axis == RAGGED_K) { // only the slices that have some of its range were written
        const int64_t depth = end_of_expert(offsets, expert) - end_of_expert(offsets, expert - 1);
        shape.slices = min(max(ceil_div(depth, finish.slice_depth), int64_t{1}), shape.slices);
    }
    Number totals[COUNT] = {}, gates[COUNT];
    add_up(totals, finish, shape, matrix.element(finish.sums, row, column), run.count);
    if (finish.gate_sums.data)
        read_run<Number>(gates, matrix.element(finish.gate_sums, row, column),
                         finish.gate_sums.column_stride, run.count);
    if (offsets.axis == RAGGED_ROWS) {
        const auto has_row = [&](int64_t each) { return end_of_expert(offsets, each) > row; };
        // Unless there are vectors, any expert will do.
        expert = epilogue.vectors ? find_expert(offsets, has_row)
                                  : offsets.experts - has_row(offsets.experts - 1);
        for (int i = 0; i < run.count && expert == offsets.experts; i++)
            clear_element(epilogue, run.d + i * run.d_stride);
        if (expert == offsets.experts) return;
    }
    if (finish.gate_sums.data)
        return finish_totals(
            totals, RowInputs<Number, EPILOGUE_GATED>{{epilogue, run}, matrix, row, column, gates},
            size);
    finish_totals(totals,
                  RowInputs<Number, EPILOGUE_FULL>{{epilogue, run}, matrix, row, column, gates},
                  size);
}

template <class Number> Status launch_in(const Finish &finish, void *stream) {
    const ResultShape &shape = finish.shape;
    const int64_t warps = matrix_count(shape) * shape.m * ceil_div(shape.n, COUNT * WARP);
    return launch_kernel<finish_rows<Number>>(
        {ceil_div(warps, THREADS / WARP), THREADS, 0, 1, true}, stream, finish,
        type_size(finish.epilogue.d.type));
}

} // namespace

Status launch_finish_rows(const Finish &finish, void *stream) {
    return finish.epilogue.type == TYPE_F32 ? launch_in<float>(finish, stream)
                                            : launch_in<double>(finish, stream);
}
