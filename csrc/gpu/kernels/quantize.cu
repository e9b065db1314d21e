// Quantizes rows to int8 or float8_e4m3fn, with the same bits as core/quantize.c. A block takes a
// row.
#include "core/row_scale.h"
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/run.cuh"
#include "gpu/ptx/launch_order.cuh"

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

// As integers, magnitudes keep their order, and a NaN is the largest.
template <class Stored> __device__ int largest_in(const Run<Stored> &run, int largest) {
#pragma unroll
    for (int i = 0; i < RUN; i++) largest = max(largest, __float_as_int(run[i]) & INT32_MAX);
    return largest;
}

__device__ float largest_in_block(int largest) {
    __shared__ int of_warp[MOST_THREADS / WARP];
    const unsigned lane = threadIdx.x % WARP;
    largest = largest_in_warp(largest);
    if (lane == 0) of_warp[threadIdx.x / WARP] = largest;
    __syncthreads();
    return __int_as_float(largest_in_warp(lane < blockDim.x / WARP ? of_warp[lane] : 0));
}

template <class Stored>
__device__ void write_run(char *to, Type type, const Run<Stored> &run, float inverse) {
    Vector<uint8_t, RUN> bytes;
    if (type == TYPE_I8) {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            bytes.values[i] = __float_as_uint(__fmul_rn(run[i], inverse) + INTEGER_ROUNDER);
    } else {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            bytes.values[i] =
                __nv_cvt_float_to_fp8(float(run[i]) * inverse, __NV_SATFINITE, __NV_E4M3);
    }
    write_global(to, bytes);
}

// Each thread keeps its first runs, so only a very long row is read twice.
template <class Stored>
__global__ void __launch_bounds__(MOST_THREADS, 2) quantize_kernel(const Quantization job) {
    ptx::let_next_kernel_start();
    const DeviceCopy &copy = job.copy;
    int64_t number = block_number();
    const Origins row = take_origins<LAST>(copy, number);
    const int first = threadIdx.x * RUN, step = blockDim.x * RUN, rest = first + KEPT_RUNS * step;
    const int64_t end = copy.shape[LAST];
    ptx::wait_for_previous_kernel();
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

    const float of_row = largest_in_block(largest);
    const float scale = ROW_SCALE(of_row, copy.to.type), inverse = 1 / scale;
    if (threadIdx.x == 0) job.scales[block_number()] = scale;
#pragma unroll
    for (int i = 0; i < KEPT_RUNS; i++) {
        const int start = first + i * step;
        if (start < end) write_run(row.to + start, copy.to.type, kept[i], inverse);
    }
#pragma unroll 1
    for (int64_t start = rest; start < end; start += step)
        write_run(row.to + start, copy.to.type, read_run<Stored>(copy, row.from, start), inverse);
}

template <class Stored> Status launch_for(const Quantization &job, void *stream) {
    const int64_t *shape = job.copy.shape;
    const int threads =
        smaller(round_up(pieces(shape[LAST], int64_t{KEPT_RUNS} * RUN), WARP), MOST_THREADS);
    const int64_t rows = shape[0] * shape[1] * shape[2] * shape[3];
    return launch_kernel<quantize_kernel<Stored>>({rows, threads, 0, 1, true}, stream, job);
}

} // namespace

Status launch_quantize(const Quantization *job, void *stream) {
    switch (job->copy.from.type) {
    case TYPE_F16: return launch_for<half>(*job, stream);
    case TYPE_BF16: return launch_for<nv_bfloat16>(*job, stream);
    default: return launch_for<float>(*job, stream);
    }
}
