// The packing step on the GPU: any type and strides in, any type and strides out. Each thread moves
// runs of 16 bytes, and a copy that transposes passes them through a tile in shared memory.
#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/vector.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int LAST = COPY_AXES - 1;
constexpr int RUN_BYTES = 16;
constexpr int TILE_RUNS = 8; // a tile's side is 128 bytes, one cache line

template <class Word> constexpr int RUN = RUN_BYTES / sizeof(Word);
template <class Word> constexpr int TILE = TILE_RUNS * RUN<Word>;

// Words stand for the destination's elements, whatever their type.
template <class Word> union Run {
    uint4 whole;
    Word words[RUN<Word>];
};

__device__ __noinline__ uint64_t convert(const char *from, Type from_type, Type to_type) {
    if (from_type == TYPE_NONE) return 0;
    if (from_type == TYPE_F64) return encode_as(read<double>(from), to_type);
    if (from_type == TYPE_U64) return encode_as(read<uint64_t>(from), to_type);
    if (from_type < TYPE_U64) return encode_as(read_as<int64_t>(from, from_type), to_type);
    return encode_as(read_as<float>(from, from_type), to_type);
}

// Reads the aligned 4-byte words around 16 bytes, which takes up to 4 bytes more on each side.
__device__ uint4 read_unaligned(const char *from) {
    const unsigned excess = reinterpret_cast<uintptr_t>(from) % 4;
    const auto *words = reinterpret_cast<const uint32_t *>(from - excess);
    const uint32_t w0 = words[0], w1 = words[1], w2 = words[2], w3 = words[3], w4 = words[4];
    return {__funnelshift_r(w0, w1, 8 * excess), __funnelshift_r(w1, w2, 8 * excess),
            __funnelshift_r(w2, w3, 8 * excess), __funnelshift_r(w3, w4, 8 * excess)};
}

// Out of line, so that a run that moves whole is never taken apart.
template <class Word>
__device__ __noinline__ uint4 read_elements(const char *from, int64_t stride, int count,
                                            Type from_type, Type to_type) {
    Run<Word> run = {};
    if (from_type != to_type) {
#pragma unroll
        for (int i = 0; i < RUN<Word>; i++) {
            if (i < count) run.words[i] = convert(from + i * stride, from_type, to_type);
        }
    } else {
#pragma unroll
        for (int i = 0; i < RUN<Word>; i++) {
            if (i < count) run.words[i] = read<Word>(from + i * stride);
        }
    }
    return run.whole;
}

template <class Word>
__device__ __noinline__ void write_elements(char *to, int64_t stride, int count, uint4 whole) {
    const Run<Word> run = {whole};
#pragma unroll
    for (int i = 0; i < RUN<Word>; i++) {
        if (i < count) write(to + i * stride, run.words[i]);
    }
}

// Reads the run that starts at element `start` of a line along `axis`.
template <class Word>
__device__ uint4 read_run(const DeviceCopy &copy, const char *line, int axis, int64_t start) {
    const int64_t stride = copy.from.strides[axis];
    const int64_t left = copy.shape[axis] - start;
    const char *from = line + start * stride;
    if (copy.from.type == copy.to.type && stride == sizeof(Word) && left >= RUN<Word>) {
        if (reinterpret_cast<uintptr_t>(from) % RUN_BYTES == 0) return read<uint4>(from);
        if (start > 0 && (left - RUN<Word>)*stride >= 4) return read_unaligned(from);
    }
    return read_elements<Word>(from, stride, min(left, int64_t{RUN<Word>}), copy.from.type,
                               copy.to.type);
}

template <class Word>
__device__ void write_run(const DeviceCopy &copy, char *line, int64_t start, uint4 run) {
    const int64_t stride = copy.to.strides[LAST];
    const int64_t left = copy.shape[LAST] - start;
    char *to = line + start * stride;
    if (stride == sizeof(Word) && left >= (copy.is_padded ? 1 : RUN<Word>) &&
        reinterpret_cast<uintptr_t>(to) % RUN_BYTES == 0) {
        return write(to, run);
    }
    write_elements<Word>(to, stride, min(left, int64_t{RUN<Word>}), run);
}

template <class Word>
__global__ void __launch_bounds__(THREADS) copy_kernel(const DeviceCopy copy) {
    ptx::launch_dependents();
    int64_t number = block_number() * THREADS + threadIdx.x;
    const int64_t start = take_digit(number, ceil_div(copy.shape[LAST], RUN<Word>)) * RUN<Word>;
    const Origins line = take_origins<LAST>(copy, number);
    ptx::griddepcontrol_wait();
    if (number == 0 && predicate_holds(&copy.predicate))
        write_run<Word>(copy, line.to, start, read_run<Word>(copy, line.from, LAST, start));
}

template <class Word>
__global__ void __launch_bounds__(THREADS, 4) transpose_kernel(const DeviceCopy copy) {
    constexpr int SIDE = TILE<Word>;
    constexpr int LINES_AT_ONCE = THREADS / TILE_RUNS;
    // tile[j] holds column j. Its runs are shuffled, so that reading across columns hits every
    // bank.
    __shared__ Run<Word> tile[SIDE][TILE_RUNS];

    ptx::launch_dependents();
    int64_t number = block_number();
    const int64_t first_column = take_digit(number, ceil_div(copy.shape[LAST], SIDE)) * SIDE;
    const int64_t first_row = take_digit(number, ceil_div(copy.shape[LAST - 1], SIDE)) * SIDE;
    const Origins matrix = take_origins<LAST - 1>(copy, number);
    const int run = threadIdx.x % TILE_RUNS, line = threadIdx.x / TILE_RUNS;
    ptx::griddepcontrol_wait();
    if (number > 0 || !predicate_holds(&copy.predicate)) return;

    // All loads are on their way before the first is needed.
    constexpr int PASSES = ceil_div(SIDE, LINES_AT_ONCE);
    uint4 loaded[PASSES] = {};
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        const int j = pass * LINES_AT_ONCE + line;
        if (j >= SIDE || first_column + j >= copy.shape[LAST]) continue;
        const char *column = matrix.from + (first_column + j) * copy.from.strides[LAST];
        loaded[pass] = read_run<Word>(copy, column, LAST - 1, first_row + run * RUN<Word>);
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        const int j = pass * LINES_AT_ONCE + line;
        // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it takes `line` to be negative
        if (j < SIDE) tile[j][run ^ j / RUN<Word>].whole = loaded[pass];
    }
    __syncthreads();

    // A thread takes as many neighbouring rows as fill one bank, and sorts them in registers.
    const int i = line * PASSES;
    if (i >= SIDE) return;
    Run<Word> runs[PASSES];
#pragma unroll
    for (int j = 0; j < RUN<Word>; j++) {
        const Word *first = &tile[run * RUN<Word> + j][i / RUN<Word> ^ run].words[i % RUN<Word>];
        const auto rows = *reinterpret_cast<const Vector<Word, PASSES> *>(first);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) runs[pass].words[j] = rows.values[pass];
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        if (first_row + i + pass >= copy.shape[LAST - 1]) break;
        char *row = matrix.to + (first_row + i + pass) * copy.to.strides[LAST - 1];
        write_run<Word>(copy, row, first_column + run * RUN<Word>, runs[pass].whole);
    }
}

template <class Word> Status launch_with(const DeviceCopy &copy, void *stream) {
    const int64_t matrices = copy.shape[0] * copy.shape[1] * copy.shape[2];
    const int64_t rows = copy.shape[LAST - 1];
    const int64_t columns = copy.shape[LAST];
    if (copy.transposes) {
        const int64_t tiles = matrices * ceil_div(rows, TILE<Word>) * ceil_div(columns, TILE<Word>);
        return launch_kernel<transpose_kernel<Word>>({tiles, THREADS, 0, 1, true}, stream, copy);
    }
    const int64_t runs = matrices * rows * ceil_div(columns, RUN<Word>);
    return launch_kernel<copy_kernel<Word>>({ceil_div(runs, THREADS), THREADS, 0, 1, true}, stream,
                                            copy);
}

} // namespace

Status launch_copy(const DeviceCopy *copy, void *stream) {
    switch (type_size(copy->to.type)) {
    case 1: return launch_with<uint8_t>(*copy, stream);
    case 2: return launch_with<uint16_t>(*copy, stream);
    case 4: return launch_with<uint32_t>(*copy, stream);
    default: return launch_with<uint64_t>(*copy, stream);
    }
}
