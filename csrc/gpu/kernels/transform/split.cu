// Splits an operand into components, and sets its flags for the predicates that
// follow. Each thread takes the values that make 16 bytes of every component.
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/transform/packed_run.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "problem/formulas/components.h"

namespace {

constexpr int LAST = COPY_AXES - 1;
constexpr int LINES = 32, RUNS = 8, THREADS = LINES * RUNS; // of a block
constexpr int SHIFTING_BLOCKS = 512, GUARDED_BLOCKS = 4096;

// Each of these three turns a value into its components, which lie side by side in one word from
// the least significant up, and returns what it finds.
template <bool SHIFTS> struct ThreeBfloats {
    using Stored = float;
    using Component = uint16_t;
    static constexpr int MOST_COMPONENTS = 3;

    __device__ static uint64_t split(const Split &, float x, int64_t, uint64_t &components) {
        components = three_bfloat16(SHIFTS ? x * (1 << TINY_SHIFT) : x);
        return SHIFTS ? 0 : operand_flags_of(x);
    }
};

struct TwoHalves {
    using Stored = float;
    using Component = uint16_t;
    static constexpr int MOST_COMPONENTS = 2;

    __device__ static uint64_t split(const Split &job, float x, int64_t line,
                                     uint64_t &components) {
        const float scaled = ldexpf(x, float16_shift(job.largest[line]));
        const half high = scaled, low = scaled - float(high);
        components = uint32_t{__half_as_ushort(high)} << 16 | __half_as_ushort(low);
        return isfinite(x) ? 0 : FOUND_NOT_FINITE;
    }
};

template <class Unsigned> struct Digits {
    using Stored = Unsigned;
    using Component = uint8_t;
    static constexpr int MOST_COMPONENTS = sizeof(Stored) < 8 ? sizeof(Stored) + 1 : 8;

    __device__ static uint64_t split(const Split &job, Stored x, int64_t, uint64_t &components) {
        const Type type = job.copy.from.type;
        const bool is_signed = type == TYPE_I8 || type == TYPE_I16 || type == TYPE_I32;
        const uint64_t value = sizeof(Stored) == 1 && type == TYPE_BOOL ? x != 0
                               : is_signed ? uint64_t(std::make_signed_t<Stored>(x))
                                           : x;
        components = digits_of_integer(value, job.components);
        return components;
    }
};

__host__ __device__ int64_t padded_length(const Split &job, bool of_last) {
    const int64_t length = job.copy.shape[of_last ? LAST : LAST - 1];
    return of_last == job.k_is_last ? ceil_div(length, job.block) * job.block : length;
}

// Nearly every warp finds nothing new, and then leaves the word alone.
__device__ void report(uint64_t *flags, uint64_t found) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2)
        found |= __shfl_xor_sync(ALL_LANES, found, distance);
    if (threadIdx.x % WARP == 0 && found && (found & ~__ldcg(flags)))
        atomicOr(reinterpret_cast<unsigned long long *>(flags), found);
}

// `outer` and `inner` count along the copy's last two axes.
__device__ float read_float(const Split &job, const char *matrix, int64_t outer, int64_t inner) {
    const int64_t *strides = job.copy.from.strides;
    return job.k_is_last
               ? real_form_at(job.form, matrix, outer, strides[LAST - 1], inner, strides[LAST])
               : real_form_at(job.form, matrix, inner, strides[LAST], outer, strides[LAST - 1]);
}

// Zeros follow the `left` values that the line still has.
template <class Stored, int RUN>
__device__ PackedRun<Stored, RUN> read_run(const Split &job, const char *matrix, int64_t line,
                                           int64_t start, int64_t left) {
    if constexpr (std::is_same_v<Stored, float>) {
        if (job.form.line_bits || job.form.k_bits) {
            __builtin_assume(start % RUN == 0 && __isGlobal(matrix));
            PackedRun<float, RUN> run;
#pragma unroll
            for (int i = 0; i < RUN; i++)
                run.words.values[i] =
                    i < left ? float_bits(read_float(job, matrix, line, start + i)) : 0;
            return run;
        }
    }
    const int64_t *strides = job.copy.from.strides;
    return PackedRun<Stored, RUN>::read(matrix + line * strides[LAST - 1] + start * strides[LAST],
                                        strides[LAST], left);
}

struct Blocks {
    int64_t across, down, count;
};

// Returns what this thread finds.
template <class Cutter>
__device__ __forceinline__ uint64_t split_block(const Split &job, const Blocks &blocks,
                                                int64_t number) {
    using Component = typename Cutter::Component;
    constexpr int RUN = GPU_ALIGNMENT / sizeof(Component);
    const DeviceCopy &copy = job.copy;
    // Where `from` runs the other way, eight neighbouring lanes share its sectors.
    const int own_run = copy.transposes ? threadIdx.x / 8 % RUNS : threadIdx.x % RUNS;
    const int own_line =
        copy.transposes ? threadIdx.x / (8 * RUNS) * 8 + threadIdx.x % 8 : threadIdx.x / RUNS;
    const int64_t start = (take_digit(number, blocks.across) * RUNS + own_run) * RUN;
    const int64_t line = take_digit(number, blocks.down) * LINES + own_line;
    const int64_t first_largest = number * copy.shape[job.k_is_last ? LAST - 1 : LAST];
    const Origins matrix = take_origins<LAST - 1>(copy, number);
    ptx::griddepcontrol_wait();

    uint64_t found = 0;
    if (number == 0 && start < padded_length(job, true) && line < padded_length(job, false)) {
        const int64_t left = line < copy.shape[LAST - 1] ? copy.shape[LAST] - start : 0;
        const auto values =
            read_run<typename Cutter::Stored, RUN>(job, matrix.from, line, start, left);
        uint64_t components[RUN];
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            const int64_t own = job.k_is_last ? line : i < left ? start + i : 0;
            found |= Cutter::split(job, values[i], first_largest + own, components[i]);
        }

        int64_t block = job.k_is_last ? start : line;
        const int64_t k_stride = copy.to.strides[job.k_is_last ? LAST : LAST - 1];
        take_digit(block, job.block);
        char *to = matrix.to + line * copy.to.strides[LAST - 1] + start * sizeof(Component) +
                   block * (job.components - 1) * job.block * k_stride;
#pragma unroll
        for (int component = 0; component < Cutter::MOST_COMPONENTS; component++) {
            if (component == job.components) break;
            Vector<Component, RUN> run;
#pragma unroll
            for (int i = 0; i < RUN; i++)
                run.values[i] = components[i] >> component * 8 * sizeof(Component);
            const int place = job.components_fall ? job.components - 1 - component : component;
            write_global(to + place * job.block * k_stride, run);
        }
    }
    return found;
}

template <class Cutter>
__global__ void __launch_bounds__(THREADS) split_kernel(const Split job, const Blocks blocks) {
    ptx::launch_dependents();
    report(job.flags, split_block<Cutter>(job, blocks, block_number()));
}

// For a launch that seldom has anything to do, and so has few blocks.
template <class Cutter>
__global__ void __launch_bounds__(THREADS) looping_kernel(const Split job, const Blocks blocks) {
    ptx::launch_dependents();
    ptx::griddepcontrol_wait();
    if (!guard_holds(&job.copy.predicate.guard)) return;
    if (job.shifts && !bfloat16_shift(__ldcg(job.flags))) return;
    uint64_t found = 0;
#pragma unroll 1
    for (int64_t number = blockIdx.x; number < blocks.count; number += gridDim.x)
        found |= split_block<Cutter>(job, blocks, number);
    report(job.flags, found);
}

// A thread looks at this many of a line's values. Where the line is contiguous, a warp shares it.
constexpr int SCANNED = 32;

__global__ void __launch_bounds__(THREADS)
    scan_kernel(const Split job, const int64_t across, const int64_t down) {
    ptx::launch_dependents();
    const DeviceCopy &copy = job.copy;
    const int k_axis = job.k_is_last ? LAST : LAST - 1, line_axis = 2 * LAST - 1 - k_axis;
    int64_t number = block_number() * THREADS + threadIdx.x;
    const int64_t inner = take_digit(number, across), outer = take_digit(number, down);
    const int64_t line = job.k_is_last ? outer : inner, step = job.k_is_last ? WARP : 1;
    const int64_t first =
        job.k_is_last ? inner / WARP * WARP * SCANNED + inner % WARP : outer * SCANNED;
    float *to = job.largest + number * copy.shape[line_axis] + line;
    const char *from = take_origins<LAST - 1>(copy, number).from;
    ptx::griddepcontrol_wait();
    if (number > 0 || !guard_holds(&copy.predicate.guard)) return;

    int largest = 0; // as integers, magnitudes keep their order
#pragma unroll
    for (int i = 0; i < SCANNED; i++) {
        const int64_t k = first + i * step;
        if (k >= copy.shape[k_axis]) continue;
        const float x = real_form_at(job.form, from, line, copy.from.strides[line_axis], k,
                                     copy.from.strides[k_axis]);
        largest = max(largest, __float_as_int(x) & INT32_MAX);
    }
    if (job.k_is_last) largest = largest_in_warp(largest);
    if (!job.k_is_last || threadIdx.x % WARP == 0) atomicMax(reinterpret_cast<int *>(to), largest);
}

int64_t count_matrices(const Split &job) {
    return job.copy.shape[0] * job.copy.shape[1] * job.copy.shape[2];
}

Status find_largest(const Split &job, void *stream) {
    const int64_t inner = job.copy.shape[LAST], outer = job.copy.shape[LAST - 1];
    const int64_t across = job.k_is_last ? ceil_div(inner, int64_t{WARP} * SCANNED) * WARP : inner;
    const int64_t down = job.k_is_last ? outer : ceil_div(outer, SCANNED);
    const int64_t blocks = ceil_div(count_matrices(job) * across * down, THREADS);
    return launch_kernel<scan_kernel>({blocks, THREADS, 0, 1, true}, stream, job, across, down);
}

template <class Cutter> Blocks count_blocks(const Split &job) {
    constexpr int64_t WIDTH = RUNS * GPU_ALIGNMENT / sizeof(typename Cutter::Component);
    const int64_t across = ceil_div(padded_length(job, true), WIDTH),
                  down = ceil_div(padded_length(job, false), LINES);
    return {across, down, count_matrices(job) * across * down};
}

template <class Cutter> Status launch_looping(const Split &job, int most_blocks, void *stream) {
    const Blocks blocks = count_blocks<Cutter>(job);
    return launch_kernel<looping_kernel<Cutter>>(
        {min(blocks.count, most_blocks), THREADS, 0, 1, true}, stream, job, blocks);
}

template <class Cutter> Status launch_with(const Split &job, void *stream) {
    if constexpr (std::is_same_v<typename Cutter::Stored, float>) {
        if (job.copy.predicate.guard.tiles != EVERY_TILE)
            return launch_looping<Cutter>(job, GUARDED_BLOCKS, stream);
    }
    const Blocks blocks = count_blocks<Cutter>(job);
    return launch_kernel<split_kernel<Cutter>>({blocks.count, THREADS, 0, 1, true}, stream, job,
                                               blocks);
}

} // namespace

Status launch_split(const Split *job, void *stream) {
    if (job->copy.to.type == TYPE_BF16) {
        if (job->shifts) return launch_looping<ThreeBfloats<true>>(*job, SHIFTING_BLOCKS, stream);
        return launch_with<ThreeBfloats<false>>(*job, stream);
    }
    if (job->copy.to.type == TYPE_F16) {
        TRY(find_largest(*job, stream));
        return launch_with<TwoHalves>(*job, stream);
    }
    switch (type_size(job->copy.from.type)) {
    case 1: return launch_with<Digits<uint8_t>>(*job, stream);
    case 2: return launch_with<Digits<uint16_t>>(*job, stream);
    case 4: return launch_with<Digits<uint32_t>>(*job, stream);
    default: return launch_with<Digits<uint64_t>>(*job, stream);
    }
}
