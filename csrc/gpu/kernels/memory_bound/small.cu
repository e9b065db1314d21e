// For a short K and a result that would fill tiles badly: batches of tiny matrices, or a tall
// matrix by a tiny one. A block takes a box of matrices, rows and columns, with all of K. It brings
// both operands into shared memory, each in its own order, and its threads then share out the
// results.
#include <algorithm>
#include <numeric>

#include "gpu/kernels/divisor.cuh"
#include "gpu/kernels/epilogue/complex.cuh"
#include "gpu/kernels/epilogue/fragment.cuh"
#include "gpu/kernels/memory_bound/widen.cuh"
#include "gpu/ptx/cp_async.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

constexpr int THREADS = SMALL_THREADS;
constexpr int AT_ONCE = 5; // of a thread's loads

enum { MATRICES, LINES, DEPTH, AXES }; // of an operand's part of a box

// How the threads go through such a part. Each keeps its place along the two faster axes, and moves
// along the slowest, so that it need not divide for each element.
struct CopyIterator {
    int axes[AXES]; // from the fastest
    int64_t strides[AXES];
    int shared_strides[AXES]; // in numbers
    Divisor first, second;
    int items, stride; // threads start at the first `stride` places along the slowest axis
    int64_t step;      // to a thread's next place there
    int shared_step;

    // Calls act(from, to, left) for each start. The slowest axis has `left` places from there on.
    template <class Sum, class Action>
    __device__ void for_each_start(const char *from, Sum *to, int matrices, int lines, int depth,
                                   const Action &act) const {
        int length[AXES];
#pragma unroll
        for (int i = 0; i < AXES; i++)
            length[i] = axes[i] == MATRICES ? matrices : axes[i] == LINES ? lines : depth;
#pragma unroll 1
        for (int item = threadIdx.x; item < items; item += THREADS) {
            uint32_t rest = item;
            const int i = first.take(rest), j = second.take(rest), k = rest;
            if (i >= length[0] || j >= length[1]) continue;
            act(from + i * strides[0] + j * strides[1] + k * strides[2],
                to + i * shared_strides[0] + j * shared_strides[1] + k * shared_strides[2],
                length[2] - k);
        }
    }
};

struct Operand {
    CopyIterator iterator;
    SmallPitches pitches; // between matrices, 0 if they are all the same
    int start;            // in numbers
    int size;             // of a number in device memory
};

struct SmallPlan {
    SmallBox box;
    Operand a, b;
    Divisor threads_down, threads_across; // in one matrix
    int64_t boxes[KERNEL_BATCH_AXES], down, across, blocks;
    int64_t c_matrix_stride, d_matrix_stride;
    int batch_axis; // along which a box takes several matrices
    bool has_aligned_pairs, has_real_form;
};

template <int BYTES, class Sum>
__device__ __forceinline__ void copy_along(const CopyIterator &iterator, const char *from, Sum *to,
                                           int left) {
#pragma unroll 1
    for (; left > 0; left -= AT_ONCE * iterator.stride) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++, from += iterator.step, to += iterator.shared_step)
            ptx::cp_async_unit<BYTES>(to, from, true, i * iterator.stride < left);
    }
}

template <class Sum>
__device__ __forceinline__ void widen_along(const Operand &operand, Type type, const char *from,
                                            Sum *to, int left) {
    const CopyIterator &iterator = operand.iterator;
#pragma unroll 1
    for (; left > 0; left -= AT_ONCE * iterator.stride) {
        Bits<Sum> bits[AT_ONCE];
        with_size<Sum>(operand.size, [&](auto zero) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++, from += iterator.step)
                bits[i] = i * iterator.stride < left ? read_global<decltype(zero)>(from) : 0;
        });
        widen<Sum>(bits, type, operand.size);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++, to += iterator.shared_step) {
            if (i * iterator.stride < left) *to = decode<Sum>(bits[i]);
        }
    }
}

template <class Sum>
__device__ __forceinline__ void load(Sum *shared, const Operand &operand, const Matrices &array,
                                     const char *origin, int matrices, int lines, int depth) {
    const CopyIterator &iterator = operand.iterator;
    const auto for_each_start = [&](const auto &act) {
        iterator.for_each_start(origin, shared + operand.start,
                                operand.pitches.matrix ? matrices : 1, lines, depth, act);
    };
    if (HAS_CP_ASYNC && operand.size == sizeof(Sum)) {
        for_each_start([&](const char *from, Sum *to, int left) {
            if (part_bits(array)) return copy_along<2 * sizeof(Sum)>(iterator, from, to, left);
            copy_along<sizeof(Sum)>(iterator, from, to, left);
        });
    } else {
        for_each_start([&](const char *from, Sum *to, int left) {
#pragma unroll 1
            for (int part = 0; part <= part_bits(array); part++)
                widen_along(operand, array.type, from + part * operand.size, to + part, left);
        });
    }
}

// A thread's SIDE x SIDE sums. Its lines come in runs, which alternate with the other threads'.
template <int SIDE, class Sum> struct Patch {
    static constexpr int RUN = SIDE == 1 ? 1 : 2, RUNS = SIDE / RUN;
    static constexpr int UNROLLED = SIDE * sizeof(Sum) > 16 ? 1 : 4;
    const SmallPlan &plan;
    Vector<Sum, SIDE * SIDE> sums = {};

    __device__ int down() const { return plan.threads_down.value; }
    __device__ int across() const { return plan.threads_across.value; }

    // In the order of K, as the simt tiles do.
    __device__ void multiply(const Sum *a, const Sum *b, unsigned depth) {
        using Run = Vector<Sum, RUN>;
        const auto add_product = [&] {
            Run of_a[RUNS], of_b[RUNS];
#pragma unroll
            for (int i = 0; i < RUNS; i++) {
                of_a[i] = reinterpret_cast<const Run *>(a)[i * down()];
                of_b[i] = reinterpret_cast<const Run *>(b)[i * across()];
            }
#pragma unroll
            for (int i = 0; i < SIDE * SIDE; i++) {
                sums.values[i] += of_a[i / SIDE / RUN].values[i / SIDE % RUN] *
                                  of_b[i % SIDE / RUN].values[i % RUN];
            }
            a += plan.a.pitches.k;
            b += plan.b.pitches.k;
        };
        // The compiler's own unrolling would cost a K of 1 more than its products do.
#pragma unroll 1
        for (; depth % UNROLLED; depth--) add_product();
#pragma unroll 1
        for (; depth > 0; depth -= UNROLLED) {
#pragma unroll
            for (int k = 0; k < UNROLLED; k++) add_product();
        }
    }

    // The tiles add to a total of zero, which leaves no negative zero.
    __device__ static Sum total(Sum sum) { return sum + 0; }

    __device__ void finish(const DeviceEpilogue &epilogue, const FragmentPlace &place) {
#pragma unroll
        for (Sum &sum : sums.values) sum = total(sum);
        const auto offset_of = [&](int run) {
            const int row = run / RUNS;
            return Offset{row / RUN * RUN * down() + row % RUN, run % RUNS * RUN * across()};
        };
        using Inputs = FragmentInputs<SIDE * RUNS, RUN, 1, true, decltype(offset_of)>;
        finish_run(sums, Inputs{epilogue, place, offset_of});
    }

    // Of the 2 x 2 sums where two runs cross.
    __device__ Sum sum_at(int i, int j, bool in_second_row, bool in_second_column) const {
        const Sum *first = &sums.values[i * RUN * SIDE + j * RUN];
        return in_second_row ? (in_second_column ? first[SIDE + 1] : first[SIDE])
                             : (in_second_column ? first[1] : first[0]);
    }

    __device__ void finish_in_real_form(const DeviceEpilogue &epilogue,
                                        const FragmentPlace &place) const {
        Sum parts[RUNS * RUNS * 2];
#pragma unroll
        for (int i = 0; i < RUNS * RUNS * 2; i++) {
            parts[i] = total(combine_parts<Sum>(true, true, [&](bool p, bool q) {
                                 return sum_at(i / 2 / RUNS, i / 2 % RUNS, p, q);
                             }).values[i % 2]);
        }
        finish_fragment<1, 2>(parts, epilogue, place, [&](int run) {
            return Offset{run / RUNS * down(), run % RUNS * across()};
        });
    }

    // A run of a real operand makes two rows or columns of the result.
    __device__ void finish_complex(const Launch &launch, const FragmentPlace &place) const {
        const DeviceEpilogue &epilogue = launch.epilogue;
        const int of_a = part_bits(launch.a), of_b = part_bits(launch.b);
#pragma unroll 1
        for (int second = 0; second <= (of_a != of_b); second++) {
            const int row = of_a ? 0 : second, column = of_b ? 0 : second;
#pragma unroll
            for (int i = 0; i < RUNS * RUNS; i++) {
                const FragmentPlace own =
                    place.moved(epilogue, {(i / RUNS * RUN * down() >> of_a) + row,
                                           (i % RUNS * RUN * across() >> of_b) + column});
                if (own.left.rows <= 0 || own.left.columns <= 0) continue;
                Complex<Sum> sum[] = {combine_parts<Sum>(of_a, of_b, [&](bool p, bool q) {
                    return total(sum_at(i / RUNS, i % RUNS, row + p, column + q));
                })};
                finish_complex_run<Sum>(sum, epilogue, {own.in_c(epilogue), own.d, 0, 0, 1});
            }
        }
    }
};

// `corner` is that of the box.
template <int SIDE, class Sum>
__device__ __forceinline__ void make_results(const Sum *shared, const Launch &launch,
                                             const SmallPlan &plan, const FragmentPlace &corner,
                                             int matrices, int depth) {
    constexpr int RUN = Patch<SIDE, Sum>::RUN;
    const int items = matrices * plan.threads_down.value * plan.threads_across.value;
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += THREADS) {
        uint32_t matrix = item;
        const int column = plan.threads_across.take(matrix) * RUN,
                  row = plan.threads_down.take(matrix) * RUN;
        const auto first_of = [&](const Operand &operand, int line) {
            return shared + operand.start + matrix * operand.pitches.matrix +
                   line * operand.pitches.line;
        };
        Patch<SIDE, Sum> patch = {plan};
        patch.multiply(first_of(plan.a, row), first_of(plan.b, column), depth);

        const DeviceEpilogue &epilogue = launch.epilogue;
        FragmentPlace place =
            corner.moved(epilogue, {row >> part_bits(launch.a), column >> part_bits(launch.b)});
        place.c += matrix * plan.c_matrix_stride;
        place.d += matrix * plan.d_matrix_stride;
        if (!part_bits(epilogue.d)) {
            patch.finish(epilogue, place);
        } else if constexpr (std::is_floating_point_v<Sum> && SIDE > 1) {
            if (plan.has_real_form) {
                patch.finish_in_real_form(epilogue, place);
            } else {
                patch.finish_complex(launch, place);
            }
        }
    }
}

template <class Sum> constexpr int BLOCKS = sizeof(Sum) == 4 ? 4 : std::is_integral_v<Sum> ? 2 : 3;

// Before Hopper, the compiler needs more registers.
template <class Sum>
__global__ void __launch_bounds__(THREADS,
                                  BLOCKS<Sum> - (COMPILED_ARCHITECTURE < 90 && BLOCKS<Sum> > 2))
    small_kernel(const __grid_constant__ Launch launch, const __grid_constant__ SmallPlan plan) {
    extern __shared__ __align__(16) char memory[];
    Sum *shared = reinterpret_cast<Sum *>(memory);
    int64_t number = block_number();
    if (number >= plan.blocks) return;
    const ResultShape &shape = launch.shape;
    const SmallBox &box = plan.box;
    const int64_t column = take_digit(number, plan.across) * box.columns;
    const int64_t row = take_digit(number, plan.down) * box.rows;
    BatchIndex matrix;
    int matrices = 0;
#pragma unroll
    for (int axis = KERNEL_BATCH_AXES - 1; axis >= 0; axis--) {
        const int each = axis == plan.batch_axis ? box.matrices : 1;
        matrix.along[axis] = take_digit(number, plan.boxes[axis]) * each;
        matrices = max(matrices, int(min(shape.batch[axis] - matrix.along[axis], each)));
    }
    const int64_t k = number * launch.slice_depth;
    const int rows = min(shape.m - row, box.rows), columns = min(shape.n - column, box.columns),
              depth = min(launch.k - k, launch.slice_depth);
    ptx::griddepcontrol_wait();

    load(shared, plan.a, launch.a, matrix.element(launch.a, row, k), matrices, rows, depth);
    load(shared, plan.b, launch.b, matrix.element(launch.b, k, column), matrices, columns, depth);
    const FragmentPlace corner = {matrix.element(launch.epilogue.c, row, column),
                                  matrix.element(launch.epilogue.d, row, column) +
                                      number * shape.slice_stride,
                                  {rows, columns},
                                  plan.has_aligned_pairs};
    if constexpr (HAS_CP_ASYNC) {
        ptx::cp_async_commit_group();
        ptx::cp_async_wait_group<0>();
    }
    __syncthreads();
    ptx::launch_dependents();
    if (box.side == 1) return make_results<1>(shared, launch, plan, corner, matrices, depth);
    if (box.side == 2) return make_results<2>(shared, launch, plan, corner, matrices, depth);
    make_results<4>(shared, launch, plan, corner, matrices, depth);
}

// Axes of one element come first, so that the slowest is one that is worth walking.
CopyIterator plan_copy(const int (&lengths)[AXES], const int64_t (&strides)[AXES],
                       const int (&shared_strides)[AXES]) {
    const auto slowness = [&](int axis) {
        return lengths[axis] == 1 ? -1 : strides[axis] == 0 ? INT64_MAX : magnitude(strides[axis]);
    };
    CopyIterator iterator;
    std::iota(iterator.axes, iterator.axes + AXES, 0);
    std::sort(iterator.axes, iterator.axes + AXES,
              [&](int x, int y) { return slowness(x) < slowness(y); });
    for (int i = 0; i < AXES; i++) {
        iterator.strides[i] = strides[iterator.axes[i]];
        iterator.shared_strides[i] = shared_strides[iterator.axes[i]];
    }
    iterator.first = Divisor(lengths[iterator.axes[0]]);
    iterator.second = Divisor(lengths[iterator.axes[1]]);
    const int places = iterator.first.value * iterator.second.value;
    iterator.stride = max(THREADS / places, 1);
    iterator.items = places * iterator.stride;
    iterator.step = iterator.stride * iterator.strides[2];
    iterator.shared_step = iterator.stride * iterator.shared_strides[2];
    return iterator;
}

// Returns where the next may start.
int plan_operand(Operand &operand, int start, const SmallPlan &plan, const Launch &launch,
                 Role role) {
    const Matrices &array = role == ROLE_A ? launch.a : launch.b;
    const OperandLines lines = lines_of(launch, role);
    const int extent = role == ROLE_A ? plan.box.rows : plan.box.columns;
    const int depth = min(launch.k, launch.slice_depth);
    const int64_t matrix_stride = array.batch_strides[plan.batch_axis];
    const int matrices = matrix_stride == 0 ? 1 : plan.box.matrices;
    const SmallPitches pitches = small_pitches(plan.box.side, extent << lines.part_bits, depth);
    operand.iterator =
        plan_copy({matrices, extent, depth}, {matrix_stride, lines.stride, lines.k_stride},
                  {pitches.matrix, pitches.line << lines.part_bits, pitches.k});
    operand.pitches = {matrix_stride == 0 ? 0 : pitches.matrix, pitches.line, pitches.k};
    operand.start = start;
    operand.size = type_size(type_part(array.type));
    return start + matrices * pitches.matrix;
}

template <class Sum> Status launch_small(const Launch *launch, void *stream) {
    const ResultShape &shape = launch->shape;
    const DeviceEpilogue &epilogue = launch->epilogue;
    SmallPlan plan;
    plan.batch_axis = std::max_element(shape.batch, shape.batch + KERNEL_BATCH_AXES) - shape.batch;
    const int64_t batch = shape.batch[plan.batch_axis];
    SmallBox &box = plan.box = small_box({batch, real_rows(*launch), real_columns(*launch),
                                          min(launch->k, launch->slice_depth), sizeof(Sum),
                                          type_is_complex(epilogue.d.type)},
                                         launch->multiprocessors);
    plan.threads_down = Divisor(ceil_div(box.rows, box.side));
    plan.threads_across = Divisor(ceil_div(box.columns, box.side));
    box.rows >>= part_bits(launch->a);
    box.columns >>= part_bits(launch->b);
    std::copy_n(shape.batch, KERNEL_BATCH_AXES, plan.boxes);
    plan.boxes[plan.batch_axis] = ceil_div(batch, box.matrices);
    plan.down = ceil_div(shape.m, box.rows);
    plan.across = ceil_div(shape.n, box.columns);
    plan.blocks = matrix_count(shape) / batch * plan.boxes[plan.batch_axis] * plan.down *
                  plan.across * shape.slices;
    plan.c_matrix_stride = epilogue.c.batch_strides[plan.batch_axis];
    plan.d_matrix_stride = epilogue.d.batch_strides[plan.batch_axis];
    plan.has_aligned_pairs = has_aligned_runs(*launch, 2);
    plan.has_real_form = treats_parts_alike(*launch);
    int numbers = plan_operand(plan.a, 0, plan, *launch, ROLE_A);
    numbers = plan_operand(plan.b, numbers, plan, *launch, ROLE_B);
    numbers += QUAD; // a patch at the edge reads lines that do not exist
    return launch_kernel<small_kernel<Sum>>(
        {plan.blocks, THREADS, shared_bytes_to_spread(*launch, plan.blocks, numbers * sizeof(Sum)),
         1, true},
        stream, *launch, plan);
}

// The tile is only a typical box.
template <class Sum> constexpr Kernel small_row(const char *name, Type sum, float rate) {
    Kernel row = memory_bound_row(name, sum, &SMALL_ARCHITECTURE, rate);
    row.tile_m = row.tile_n = row.tile_k = 16;
    row.gpu.shared_bytes = SMALL_BOX_BYTES;
    row.gpu.threads = THREADS;
    row.gpu.blocks_per_multiprocessor = BLOCKS<Sum>;
    row.gpu.launch[RAGGED_NONE][EPILOGUE_LINEAR] = launch_small<Sum>;
    return row;
}

} // namespace

constexpr Kernel SMALL_KERNELS[] = {
    small_row<float>("simt_f32_small_16x16", TYPE_F32, 84.4),
    small_row<double>("simt_f64_small_16x16", TYPE_F64, 43.7),
    small_row<uint32_t>("simt_i32_small_16x16", TYPE_I32, 65.5),
    small_row<uint64_t>("simt_i64_small_16x16", TYPE_I64, 8),
    {},
};
