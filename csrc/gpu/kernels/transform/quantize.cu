// Quantizes and dequantizes arrays in groups of any shape, with the same bits as cpu/quantize.c.
// Each thread takes a few runs of one line.
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/transform/packed_run.cuh"
#include "gpu/kernels/transform/quantized_run.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int LAST = COPY_AXES - 1;
constexpr int RUN = 16; // half a block of int4
constexpr int RUNS = 4; // of a thread, which repay finding its line

// A block takes RUNS stretches of each of a few lines. A stretch is a power of two of runs.
struct Stretches {
    int run_bits;
    int64_t in_line, of_lines; // blocks along each of the last two axes
};

// Most numbers are small, and their division much quicker.
__device__ int64_t quotient(int64_t number, int64_t divisor) {
    if (number < divisor) return 0;
    return number >> 32 ? number / divisor : uint32_t(number) / uint32_t(divisor);
}

// Where one of a thread's runs lies.
struct RunPlace {
    const Quantization &job;
    char *floats_line, *values_line, *scales_line, *zeros_line;
    int64_t start;
    int64_t left; // in its line from there; not positive if it has none
    int stretch;

    __device__ RunPlace(const Quantization &job, const Stretches &stretches)
        : job(job), stretch(RUN << stretches.run_bits) {
        int64_t number = block_number(), index[LAST];
        const auto take = [&](int64_t radix) {
            const int64_t whole = number;
            number = quotient(whole, radix);
            return whole - number * radix;
        };
        const int bits = stretches.run_bits;
        start = take(stretches.in_line) * RUNS * stretch + threadIdx.x % (1 << bits) * RUN;
        const int64_t line = take(stretches.of_lines) * (THREADS >> bits) + (threadIdx.x >> bits);
#pragma unroll
        for (int axis = LAST - 2; axis >= 0; axis--) index[axis] = take(job.shape[axis]);
        left = number == 0 && line < job.shape[LAST - 1] ? job.shape[LAST] - start : INT32_MIN;
        const auto line_of = [&](const CopySide &side, int64_t own) {
            int64_t offset = own * side.strides[LAST - 1];
#pragma unroll
            for (int axis = 0; axis < LAST - 1; axis++) offset += index[axis] * side.strides[axis];
            return side.data + offset;
        };
        floats_line = line_of(job.floats, line);
        values_line = line_of(job.values, line);
        scales_line = line_of(job.scales, quotient(line, job.format.lines));
        zeros_line = line_of(job.zeros, quotient(line, job.format.lines));
    }

    __device__ void advance() {
        start += stretch;
        left -= stretch;
    }

    // Each is that of the run's element i.
    __device__ char *in_floats(int i = 0) const {
        return floats_line + (start + i) * job.floats.strides[LAST];
    }
    __device__ char *scale(int i = 0) const {
        return scales_line + group(i) * job.scales.strides[LAST];
    }
    __device__ char *zero(int i = 0) const {
        return zeros_line + group(i) * job.zeros.strides[LAST];
    }

    // For int4, that of its block.
    __device__ char *in_values() const {
        const int64_t byte =
            job.format.type == TYPE_I4 ? start / INT4_BLOCK * INT4_BLOCK_BYTES : start;
        return values_line + byte * job.values.strides[LAST];
    }

  private:
    __device__ int64_t group(int i) const {
        const int64_t depth = job.format.depth;
        return depth & (depth - 1) ? quotient(start + i, depth)
                                   : (start + i) >> (63 - __clzll(depth));
    }
};

// For what is too rare to need speed: other types and strides, and groups that end within a run.
__device__ __noinline__ float read_float(const char *at, Type type) {
    return read_as<float>(at, type);
}

// Without a type, the run may have any, and any stride.
template <class Stored>
__device__ void read_floats(float (&to)[RUN], const CopySide &side, const char *from,
                            int64_t left) {
    if constexpr (std::is_void_v<Stored>) {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            to[i] = i < left ? read_float(from + i * side.strides[LAST], side.type) : 0;
    } else {
        const auto run = PackedRun<Stored, RUN>::read(from, sizeof(Stored), left);
#pragma unroll
        for (int i = 0; i < RUN; i++) to[i] = float(run[i]);
    }
}

// Most groups have a larger value already, and need no atomic.
__device__ void raise_scale(char *at, int largest, Type type) {
    int *scale = reinterpret_cast<int *>(at);
    const int needed = magnitude_bits(quantization_scale(largest, type));
    if (*const_cast<volatile int *>(scale) < needed) atomicMax(scale, needed);
}

template <class Element>
__device__ void write_run(char *to, const Vector<Element, RUN> &run, int64_t left) {
    if (left >= RUN && reinterpret_cast<uintptr_t>(to) % GPU_ALIGNMENT == 0)
        return write_global(to, run);
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        if (i < left) write_global(to + i * sizeof(Element), run.values[i]);
    }
}

// Two neighbouring threads have the halves of a block of int4.
__device__ void write_values(const Quantization &job, const RunPlace &place,
                             const Vector<uint8_t, RUN> &bytes) {
    if (job.format.type == TYPE_I4) {
        Vector<uint32_t, INT4_BLOCK_WORDS> block = {};
#pragma unroll
        for (int i = 0; i < RUN; i++)
            put_int4(block.values, i, i < place.left ? bytes.values[i] : 0);
#pragma unroll
        for (uint32_t &word : block.values)
            word |= __shfl_xor_sync(ALL_LANES, word, 1) << int4_shift(RUN);
        if (place.left > 0 && place.start % INT4_BLOCK == 0) write_global(place.in_values(), block);
        return;
    }
    write_run(place.in_values(), bytes, place.left);
}

// Of so many neighbouring lanes, a power of two.
__device__ int largest_among(int lanes, const float (&values)[RUN]) {
    int largest = 0;
#pragma unroll
    for (const float value : values) largest = max(largest, magnitude_bits(value));
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        if (distance < lanes) largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
    }
    return largest;
}

// `lanes` surely have the same group.
template <class Stored> __device__ void quantize_run(const RunPlace &place, int lanes) {
    const Quantization &job = place.job;
    float values[RUN];
    read_floats<Stored>(values, job.floats, place.in_floats(), place.left);
    if (job.pass == PASS_MEASURE) {
        const int largest = largest_among(lanes, values);
        if (place.left > 0 && (threadIdx.x & (lanes - 1)) == 0)
            raise_scale(place.scale(), largest, job.format.type);
        return;
    }
    const float scale = job.scales.data && place.left > 0 ? read_global<float>(place.scale()) : 1;
    write_values(job, place, quantized_run(values, scale, job.format.type));
}

// For groups that end within a run.
__device__ void quantize_elements(const RunPlace &place) {
    const Quantization &job = place.job;
    float quotients[RUN] = {};
#pragma unroll 1
    for (int i = 0; i < min(place.left, int64_t{RUN}); i++) {
        const float value = read_float(place.in_floats(i), job.floats.type);
        if (job.pass == PASS_MEASURE)
            raise_scale(place.scale(i), magnitude_bits(value), job.format.type);
        if (job.pass == PASS_MEASURE) continue;
        const float own = value / read_global<float>(place.scale(i));
#pragma unroll
        for (int j = 0; j < RUN; j++) quotients[j] = j == i ? own : quotients[j];
    }
    if (job.pass == PASS_ROUND)
        write_values(job, place, quantized_run(quotients, 1, job.format.type));
}

template <class Stored>
__global__ void __launch_bounds__(THREADS, 4)
    quantize_kernel(const __grid_constant__ Quantization job, const Stretches stretches) {
    ptx::launch_dependents();
    RunPlace place(job, stretches);
    const int64_t depth = job.format.depth;
    const int lanes = min(depth & -depth, int64_t{place.stretch}) / RUN;
    ptx::griddepcontrol_wait();
#pragma unroll 1
    for (int run = 0; run < RUNS; run++, place.advance()) {
        if (std::is_void_v<Stored> && lanes == 0) {
            quantize_elements(place);
        } else {
            quantize_run<Stored>(place, lanes);
        }
    }
}

// Block float8 does this to x in every call, so it has a kernel with nothing to work out. A block
// takes a line.
constexpr int LINE_THREADS = 64;

template <class Stored>
__global__ void __launch_bounds__(LINE_THREADS)
    quantize_line_kernel(const __grid_constant__ Quantization job) {
    constexpr int LANES = FLOAT8_BLOCK / RUN;
    ptx::launch_dependents();
    const int64_t line = block_number(), first = threadIdx.x * RUN;
    const char *from =
        job.floats.data + line * job.floats.strides[LAST - 1] + first * sizeof(Stored);
    char *to = job.values.data + line * job.values.strides[LAST - 1] + first;
    char *scale_at = job.scales.data + line * job.scales.strides[LAST - 1] +
                     threadIdx.x / LANES * job.scales.strides[LAST];
    ptx::griddepcontrol_wait();
    if (line >= job.shape[LAST - 1]) return;
    auto coming = PackedRun<Stored, RUN>::read(from, sizeof(Stored), job.shape[LAST] - first);
#pragma unroll 1
    for (int64_t left = job.shape[LAST] - first; left + first > 0; left -= LINE_THREADS * RUN) {
        float values[RUN];
#pragma unroll
        for (int i = 0; i < RUN; i++) values[i] = coming[i];
        from += LINE_THREADS * RUN * sizeof(Stored);
        if (left + first > LINE_THREADS * RUN)
            coming = PackedRun<Stored, RUN>::read(from, sizeof(Stored), left - LINE_THREADS * RUN);
        const float scale = quantization_scale(largest_among(LANES, values), TYPE_E4M3);
        if (left > 0 && threadIdx.x % LANES == 0) write_global(scale_at, scale);
        write_run(to, quantized_run(values, scale, TYPE_E4M3), left);
        to += LINE_THREADS * RUN;
        scale_at += LINE_THREADS / LANES * job.scales.strides[LAST];
    }
}

__device__ void read_values(float (&values)[RUN], const RunPlace &place) {
    const CopySide &side = place.job.values;
    const Type type = place.job.format.type;
    if (type != TYPE_I4 && side.strides[LAST] != 1)
        return read_floats<void>(values, side, place.in_values(), place.left);
    if (type == TYPE_I8) return read_floats<int8_t>(values, side, place.in_values(), place.left);
    if (type == TYPE_E4M3)
        return read_floats<__nv_fp8_e4m3>(values, side, place.in_values(), place.left);
    auto block = PackedRun<uint8_t, INT4_BLOCK_BYTES>::read(place.in_values(), side.strides[LAST],
                                                            INT4_BLOCK_BYTES);
#pragma unroll
    for (uint32_t &word : block.words.values)
        word >>= place.start % INT4_BLOCK ? int4_shift(RUN) : 0;
#pragma unroll
    for (int i = 0; i < RUN; i++) values[i] = float(int4_at(block.words.values, i));
}

// `Bits` stand for the result's elements, whatever their type. Its lines are dense.
template <class Bits> __device__ void dequantize_run(const RunPlace &place) {
    const Quantization &job = place.job;
    float values[RUN];
    read_values(values, place);
    const auto dequantize_from = [&](int first, int end) {
        const float zero = job.zeros.data ? read_float(place.zero(first), job.zeros.type) : 0;
        const float scale = job.scales.data ? read_global<float>(place.scale(first)) : 1;
#pragma unroll
        for (int i = 0; i < RUN; i++)
            values[i] = i >= first && i < end ? dequantized(values[i], zero, scale) : values[i];
    };
    if (job.format.depth % RUN == 0) {
        dequantize_from(0, RUN);
    } else {
#pragma unroll 1
        for (int i = 0; i < min(place.left, int64_t{RUN}); i++) dequantize_from(i, i + 1);
    }
    Vector<Bits, RUN> bits;
    with_encoder<float>(job.floats.type, [&](auto encode) {
#pragma unroll
        for (int i = 0; i < RUN; i++) bits.values[i] = Bits(encode(values[i]));
    });
    write_run(place.in_floats(), bits, place.left);
}

template <class Bits>
__global__ void __launch_bounds__(THREADS, 3)
    dequantize_kernel(const __grid_constant__ Quantization job, const Stretches stretches) {
    ptx::launch_dependents();
    RunPlace place(job, stretches);
    ptx::griddepcontrol_wait();
#pragma unroll 1
    for (int run = 0; run < RUNS && place.left > 0; run++, place.advance())
        dequantize_run<Bits>(place);
}

template <auto KERNEL> Status launch_on_runs(const Quantization &job, void *stream) {
    const int64_t *shape = job.shape, runs = ceil_div(shape[LAST], RUN);
    int run_bits = 1;
    while (1 << run_bits < min(runs, WARP)) run_bits++;
    const Stretches stretches = {run_bits, ceil_div(runs, RUNS << run_bits),
                                 ceil_div(shape[LAST - 1], THREADS >> run_bits)};
    const int64_t blocks = shape[0] * shape[1] * shape[2] * stretches.of_lines * stretches.in_line;
    return launch_kernel<KERNEL>({blocks, THREADS, 0, 1, true}, stream, job, stretches);
}

template <class Stored> Status launch_from(const Quantization &job, void *stream) {
    if (job.pass != PASS_BOTH) return launch_on_runs<quantize_kernel<Stored>>(job, stream);
    return launch_kernel<quantize_line_kernel<Stored>>(
        {job.shape[LAST - 1], LINE_THREADS, 0, 1, true}, stream, job);
}

} // namespace

Status launch_quantize(const Quantization *job, void *stream) {
    const bool is_dense = job->floats.strides[LAST] == type_size(job->floats.type);
    switch (is_dense && job->format.depth % RUN == 0 ? job->floats.type : TYPE_NONE) {
    case TYPE_F16: return launch_from<half>(*job, stream);
    case TYPE_BF16: return launch_from<nv_bfloat16>(*job, stream);
    case TYPE_F32: return launch_from<float>(*job, stream);
    default: return launch_on_runs<quantize_kernel<void>>(*job, stream);
    }
}

Status launch_dequantize(const Quantization *job, void *stream) {
    switch (type_size(job->floats.type)) {
    case 1: return launch_on_runs<dequantize_kernel<uint8_t>>(*job, stream);
    case 2: return launch_on_runs<dequantize_kernel<uint16_t>>(*job, stream);
    default: return launch_on_runs<dequantize_kernel<uint32_t>>(*job, stream);
    }
}
