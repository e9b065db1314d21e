// Quantizes and dequantizes arrays in groups of any shape, with the same bits as host/quantize.c.
// Each thread takes a run of one line.
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/transform/packed_run.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "problem/formulas/quantization.h"

namespace {

constexpr int THREADS = 256;
constexpr int LAST = COPY_AXES - 1;
constexpr int RUN = 16; // half a block of int4
static_assert(DEEPEST_GROUP_OF_A_WARP == RUN * WARP);

// A block takes one stretch of each of a few lines. A stretch is a power of two of runs, so that no
// warp has part of a group that it is to measure.
struct Stretches {
    int run_bits;
    int64_t in_line, of_lines; // blocks along each of the last two axes
};

// Most numbers are small, and their division much quicker.
__device__ int64_t quotient(int64_t number, int64_t divisor) {
    if (number < divisor) return 0;
    return number >> 32 ? number / divisor : uint32_t(number) / uint32_t(divisor);
}

struct RunPlace {
    int64_t index[COPY_AXES]; // of its first element
    int64_t left;             // in its line from there; not positive if it has none

    __device__ RunPlace(const Quantization &job, const Stretches &stretches) {
        int64_t number = block_number();
        const auto take = [&](int64_t radix) {
            const int64_t whole = number;
            number = quotient(whole, radix);
            return whole - number * radix;
        };
        const int bits = stretches.run_bits;
        index[LAST] = ((take(stretches.in_line) << bits) + threadIdx.x % (1 << bits)) * RUN;
        index[LAST - 1] = take(stretches.of_lines) * (THREADS >> bits) + (threadIdx.x >> bits);
#pragma unroll
        for (int axis = LAST - 2; axis >= 0; axis--) index[axis] = take(job.shape[axis]);
        const bool exists = number == 0 && index[LAST - 1] < job.shape[LAST - 1];
        left = exists ? job.shape[LAST] - index[LAST] : INT32_MIN;
    }

    __device__ char *in(const CopySide &side, int64_t line, int64_t column) const {
        int64_t offset = line * side.strides[LAST - 1] + column * side.strides[LAST];
#pragma unroll
        for (int axis = 0; axis < LAST - 1; axis++) offset += index[axis] * side.strides[axis];
        return side.data + offset;
    }

    __device__ char *in(const CopySide &side, int64_t column) const {
        return in(side, index[LAST - 1], column);
    }

    // Of the group that has the run's element i.
    __device__ char *of_group(const CopySide &side, const Format &format, int i = 0) const {
        return in(side, quotient(index[LAST - 1], format.lines),
                  quotient(index[LAST] + i, format.depth));
    }
};

// For what is too rare to need speed: other types, and groups that end within a run.
__device__ __noinline__ float read_float(const char *at, Type type) {
    return read_as<float>(at, type);
}

template <class Stored>
__device__ void read_floats(float (&to)[RUN], const CopySide &side, const char *from,
                            int64_t left) {
    if constexpr (std::is_void_v<Stored>) {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            to[i] = i < left ? read_float(from + i * side.strides[LAST], side.type) : 0;
    } else {
        const auto run = PackedRun<Stored, RUN>::read(from, side.strides[LAST], left);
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

// Two neighbouring threads have the halves of a block of int4.
__device__ void write_values(const Quantization &job, const RunPlace &place,
                             const Vector<uint8_t, RUN> &bytes) {
    const int64_t start = place.index[LAST];
    if (job.format.type == TYPE_I4) {
        Vector<uint32_t, INT4_BLOCK_WORDS> block = {};
#pragma unroll
        for (int i = 0; i < RUN; i++)
            put_int4(block.values, i, i < place.left ? bytes.values[i] : 0);
#pragma unroll
        for (uint32_t &word : block.values)
            word |= __shfl_xor_sync(ALL_LANES, word, 1) << int4_shift(RUN);
        if (place.left > 0 && start % INT4_BLOCK == 0)
            write_global(place.in(job.values, start / 2), block);
        return;
    }
    char *to = place.in(job.values, start);
    if (place.left >= RUN && reinterpret_cast<uintptr_t>(to) % RUN == 0)
        return write_global(to, bytes);
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        if (i < place.left) write_global(to + i, bytes.values[i]);
    }
}

// Where a run lies in one group.
template <class Stored>
__global__ void __launch_bounds__(THREADS)
    quantize_kernel(const __grid_constant__ Quantization job, const Stretches stretches) {
    ptx::launch_dependents();
    const RunPlace place(job, stretches);
    const Type type = job.format.type;
    char *scale_at = place.of_group(job.scales, job.format);
    ptx::griddepcontrol_wait();
    float values[RUN], scale = 1;
    read_floats<Stored>(values, job.floats, place.in(job.floats, place.index[LAST]), place.left);
    if (job.measures) {
        int largest = 0;
#pragma unroll
        for (const float value : values) largest = max(largest, magnitude_bits(value));
        // The lanes that surely have the same group.
        const int lanes = min(job.format.depth & -job.format.depth,
                              int64_t{RUN * min(WARP, 1 << stretches.run_bits)}) /
                          RUN;
        for (int distance = 1; distance < lanes; distance *= 2)
            largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
        const bool leads = place.left > 0 && (threadIdx.x & (lanes - 1)) == 0;
        if (!job.rounds) return leads ? raise_scale(scale_at, largest, type) : void();
        scale = quantization_scale(largest, type);
        if (leads) write_global(scale_at, scale);
    } else if (job.scales.data && place.left > 0) {
        scale = read_global<float>(scale_at);
    }
    Vector<uint8_t, RUN> bytes;
    const auto round_to = [&](Type known) {
#pragma unroll
        for (int i = 0; i < RUN; i++) bytes.values[i] = quantized_byte(values[i], scale, known);
    };
    type == TYPE_E4M3 ? round_to(TYPE_E4M3) : round_to(TYPE_I8);
    write_values(job, place, bytes);
}

__global__ void __launch_bounds__(THREADS)
    quantize_elements_kernel(const __grid_constant__ Quantization job, const Stretches stretches) {
    const RunPlace place(job, stretches);
    ptx::griddepcontrol_wait();
    uint64_t halves[2] = {};
#pragma unroll 1
    for (int i = 0; i < min(place.left, int64_t{RUN}); i++) {
        const float value =
            read_float(place.in(job.floats, place.index[LAST] + i), job.floats.type);
        char *scale = place.of_group(job.scales, job.format, i);
        if (job.measures) {
            raise_scale(scale, magnitude_bits(value), job.format.type);
            continue;
        }
        const uint64_t byte = quantized_byte(value, read_global<float>(scale), job.format.type);
        halves[0] |= i < 8 ? byte << 8 * i : 0;
        halves[1] |= i < 8 ? 0 : byte << 8 * (i - 8);
    }
    Vector<uint8_t, RUN> bytes;
    memcpy(&bytes, halves, sizeof bytes);
    if (job.rounds) write_values(job, place, bytes);
}

__device__ void read_values(float (&values)[RUN], const Quantization &job, const RunPlace &place) {
    const int64_t start = place.index[LAST];
    if (job.format.type == TYPE_I8)
        return read_floats<int8_t>(values, job.values, place.in(job.values, start), place.left);
    if (job.format.type == TYPE_E4M3)
        return read_floats<__nv_fp8_e4m3>(values, job.values, place.in(job.values, start),
                                          place.left);
    auto block = PackedRun<uint8_t, INT4_BLOCK_BYTES>::read(
        place.in(job.values, start / INT4_BLOCK * INT4_BLOCK_BYTES), job.values.strides[LAST],
        INT4_BLOCK_BYTES);
#pragma unroll
    for (uint32_t &word : block.words.values) word >>= start % INT4_BLOCK ? int4_shift(RUN) : 0;
#pragma unroll
    for (int i = 0; i < RUN; i++) values[i] = float(int4_at(block.words.values, i));
}

// `Bits` stand for the result's elements, whatever their type. Its lines are dense.
template <class Bits>
__global__ void __launch_bounds__(THREADS)
    dequantize_kernel(const __grid_constant__ Quantization job, const Stretches stretches) {
    ptx::launch_dependents();
    const RunPlace place(job, stretches);
    ptx::griddepcontrol_wait();
    if (place.left <= 0) return;
    float values[RUN];
    read_values(values, job, place);
    const auto dequantize_from = [&](int first, int end) {
        const CopySide &zeros = job.zeros, &scales = job.scales;
        const float zero =
            zeros.data ? read_float(place.of_group(zeros, job.format, first), zeros.type) : 0;
        const float scale =
            scales.data ? read_global<float>(place.of_group(scales, job.format, first)) : 1;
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
    char *to = place.in(job.floats, place.index[LAST]);
    if (place.left >= RUN && reinterpret_cast<uintptr_t>(to) % GPU_ALIGNMENT == 0)
        return write_global(to, bits);
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        if (i < place.left) write_global(to + i * sizeof(Bits), bits.values[i]);
    }
}

template <auto KERNEL> Status launch_on_runs(const Quantization &job, void *stream) {
    const int64_t *shape = job.shape, runs = ceil_div(shape[LAST], RUN);
    int run_bits = 1;
    while (1 << run_bits < min(runs, WARP)) run_bits++;
    const Stretches stretches = {run_bits, ceil_div(runs, 1 << run_bits),
                                 ceil_div(shape[LAST - 1], THREADS >> run_bits)};
    const int64_t blocks = shape[0] * shape[1] * shape[2] * stretches.of_lines * stretches.in_line;
    return launch_kernel<KERNEL>({blocks, THREADS, 0, 1, true}, stream, job, stretches);
}

} // namespace

Status launch_quantize(const Quantization *job, void *stream) {
    if (job->format.depth % RUN != 0) return launch_on_runs<quantize_elements_kernel>(*job, stream);
    switch (job->floats.type) {
    case TYPE_F16: return launch_on_runs<quantize_kernel<half>>(*job, stream);
    case TYPE_BF16: return launch_on_runs<quantize_kernel<nv_bfloat16>>(*job, stream);
    case TYPE_F32: return launch_on_runs<quantize_kernel<float>>(*job, stream);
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
