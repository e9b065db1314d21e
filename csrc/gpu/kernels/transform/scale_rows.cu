// Scales and rounds rows, with the same bits as cpu/row_scale.c. A block takes a row.
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/transform/packed_run.cuh"
#include "gpu/kernels/transform/quantized_run.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "problem/formulas/row_scale.h"

namespace {

constexpr int MOST_THREADS = 512;
constexpr int LAST = COPY_AXES - 1;
constexpr int RUN = GPU_ALIGNMENT; // so a row's last run ends in its padding

constexpr int KEPT_RUNS = 2; // by each thread

template <class Stored> using Run = PackedRun<Stored, RUN>;

template <class Stored>
__device__ Run<Stored> read_run(const DeviceCopy &copy, const char *row, int64_t start) {
    const int64_t stride = copy.from.strides[LAST];
    return Run<Stored>::read(row + start * stride, stride, copy.shape[LAST] - start);
}

template <class Stored> __device__ int largest_in(const Run<Stored> &run, int largest) {
#pragma unroll
    for (int i = 0; i < RUN; i++) largest = max(largest, magnitude_bits(run[i]));
    return largest;
}

__device__ int largest_in_block(int largest) {
    __shared__ int of_warp[MOST_THREADS / WARP];
    const unsigned lane = threadIdx.x % WARP;
    largest = largest_in_warp(largest);
    if (lane == 0) of_warp[threadIdx.x / WARP] = largest;
    __syncthreads();
    return largest_in_warp(lane < blockDim.x / WARP ? of_warp[lane] : 0);
}

template <class Stored>
__device__ void write_run(char *to, Type type, const Run<Stored> &run, float scale) {
    float values[RUN];
#pragma unroll
    for (int i = 0; i < RUN; i++) values[i] = run[i];
    write_global(to, quantized_run(values, scale, type));
}

// Each thread keeps its first runs, so only a very long row is read twice.
template <class Stored>
__global__ void __launch_bounds__(MOST_THREADS, IS_CUDA_12 ? 1 : 2)
    quantize_kernel(const RowScaling job) {
    ptx::launch_dependents();
    const DeviceCopy &copy = job.copy;
    int64_t number = block_number();
    const Origins row = take_origins<LAST>(copy, number);
    const int first = threadIdx.x * RUN, step = blockDim.x * RUN, rest = first + KEPT_RUNS * step;
    const int64_t end = copy.shape[LAST];
    ptx::griddepcontrol_wait();
    if (number > 0) return;

    int largest = 0;
#pragma unroll 1
    for (int64_t start = rest; start < end; start += step)
        largest = largest_in(read_run<Stored>(copy, row.from, start), largest);
    Run<Stored> kept[KEPT_RUNS];
#pragma unroll
    for (int i = 0; i < KEPT_RUNS; i++)
        kept[i] = read_run<Stored>(copy, row.from, first + i * step);
#pragma unroll
    for (const Run<Stored> &run : kept) largest = largest_in(run, largest);

    const float scale = quantization_scale(largest_in_block(largest), copy.to.type);
    if (threadIdx.x == 0) write(job.scales + block_number() * sizeof scale, scale);
#pragma unroll
    for (int i = 0; i < KEPT_RUNS; i++) {
        const int start = first + i * step;
        if (start < end) write_run(row.to + start, copy.to.type, kept[i], scale);
    }
#pragma unroll 1
    for (int64_t start = rest; start < end; start += step)
        write_run(row.to + start, copy.to.type, read_run<Stored>(copy, row.from, start), scale);
}

__device__ int exponent_field(float x) { return __float_as_int(x) >> 23 & 0xFF; }
__device__ int exponent_field(double x) { return __double2hiint(x) >> 20 & 0x7FF; }

template <class Rounded> constexpr int FLOAT_RUN = GPU_ALIGNMENT / sizeof(Rounded);

// To a float of less range, by a power of two. The second pass finds the row in the cache.
template <class Stored, class Rounded>
__global__ void __launch_bounds__(MOST_THREADS) shift_kernel(const RowScaling job) {
    constexpr bool IS_DOUBLE = std::is_same_v<Stored, double>;
    using Scale = std::conditional_t<IS_DOUBLE, double, float>;
    constexpr int COUNT = FLOAT_RUN<Rounded>, BIAS = IS_DOUBLE ? 1023 : 127;
    ptx::launch_dependents();
    const DeviceCopy &copy = job.copy;
    int64_t number = block_number();
    const Origins row = take_origins<LAST>(copy, number);
    const int64_t end = copy.shape[LAST], stride = copy.from.strides[LAST];
    const auto run_at = [&](int64_t start) {
        return PackedRun<Stored, COUNT>::read(row.from + start * stride, stride, end - start);
    };
    const int first = threadIdx.x * COUNT, step = blockDim.x * COUNT;
    ptx::griddepcontrol_wait();
    if (number > 0) return;

    int largest = 0;
#pragma unroll 1
    for (int64_t start = first; start < end; start += step) {
        const auto run = run_at(start);
#pragma unroll
        for (int i = 0; i < COUNT; i++) largest = max(largest, exponent_field(Scale(run[i])));
    }
    const int shift = row_shift(largest_in_block(largest) - BIAS, copy.to.type, job.scale_type);
    const Scale inverse = ldexp(Scale(1), -shift);
    if (threadIdx.x == 0)
        write(job.scales + block_number() * sizeof(Scale), ldexp(Scale(1), shift));
#pragma unroll 1
    for (int64_t start = first; start < end; start += step) {
        const auto run = run_at(start);
        Vector<Rounded, COUNT> rounded;
#pragma unroll
        for (int i = 0; i < COUNT; i++) rounded.values[i] = Rounded(Scale(run[i]) * inverse);
        write_global(row.to + start * sizeof(Rounded), rounded);
    }
}

template <auto KERNEL>
Status launch_on_rows(const RowScaling &job, int64_t each_thread, void *stream) {
    const int64_t *shape = job.copy.shape;
    const int threads = min(round_up(ceil_div(shape[LAST], each_thread), WARP), MOST_THREADS);
    const int64_t rows = shape[0] * shape[1] * shape[2] * shape[3];
    return launch_kernel<KERNEL>({rows, threads, 0, 1, true}, stream, job);
}

template <class Stored> Status launch_to_bytes(const RowScaling &job, void *stream) {
    return launch_on_rows<quantize_kernel<Stored>>(job, int64_t{KEPT_RUNS} * RUN, stream);
}

template <class Stored, class Rounded>
Status launch_to_floats(const RowScaling &job, void *stream) {
    return launch_on_rows<shift_kernel<Stored, Rounded>>(job, FLOAT_RUN<Rounded>, stream);
}

} // namespace

Status launch_scale_rows(const RowScaling *job, void *stream) {
    const Type from = job->copy.from.type, to = job->copy.to.type;
    if (type_size(to) == 1) {
        if (from == TYPE_F16) return launch_to_bytes<half>(*job, stream);
        if (from == TYPE_BF16) return launch_to_bytes<nv_bfloat16>(*job, stream);
        return launch_to_bytes<float>(*job, stream);
    }
    if (from == to) return launch_to_floats<nv_bfloat16, nv_bfloat16>(*job, stream);
    if (from == TYPE_BF16) return launch_to_floats<nv_bfloat16, half>(*job, stream);
    if (from == TYPE_F32) return launch_to_floats<float, half>(*job, stream);
    if (to == TYPE_F16) return launch_to_floats<double, half>(*job, stream);
    if (to == TYPE_BF16) return launch_to_floats<double, nv_bfloat16>(*job, stream);
    return launch_to_floats<double, float>(*job, stream);
}
