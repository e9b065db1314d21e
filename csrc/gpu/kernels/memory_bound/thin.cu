// For a few lines of one operand against many of the other, down to a dot product. Nothing is used
// twice, so the operands go straight from device memory to registers.
//
// A thread loads patches of four lines by four values of K. Its neighbours take the following
// values of K, so each sum is kept as many strands, which are added as a tree at the end. Which
// thread has which strand follows the operand's layout, but what a strand holds does not.
#include "gpu/kernels/epilogue/complex.cuh"
#include "gpu/kernels/memory_bound/widen.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

constexpr int THREADS = 256, PATCH = QUAD * QUAD;
constexpr int SEGMENT = 8,
              SEGMENTS = THREADS / SEGMENT; // of strands, each for one thread to add up
constexpr int WIDEST = QUAD * SEGMENTS;     // of a tile

// What four neighbours in memory are, if a patch can be loaded in fours.
enum class Quads { NONE, ALONG_K, ALONG_LINES, PAIRS_ALONG_K };

struct Side {
    Matrices matrices; // its rows are the lines
    int64_t lines, tiles;
    int64_t line_stride; // within a patch
    int tile_lines;
    int part_bits, size;
    Quads quads;
    int64_t to_second_quad, to_third_quad;
};

struct ThinPlan {
    Side few, many;
    bool few_is_a;
    int group_bits; // log2 of the patches that lie side by side in a tile
    bool is_dot;    // so a patch's lines are four runs of K, and only their own products count
    bool lanes_run_along_k;
    int64_t blocks;
};

// A thread's way along K through one operand.
template <class Sum, int LINES = QUAD> class PatchReader {
  public:
    __device__ PatchReader(const Side &side, const BatchIndex &matrix, int64_t line, int64_t k,
                           int k_between_lines)
        : side(side), at(matrix.element(side.matrices, line >> side.part_bits, k)),
          lines(k_between_lines ? QUAD : min(side.lines - line, QUAD)),
          k_between_lines(k_between_lines) {}

    // The patch has `depth` values of K, and then zeros. Nothing here may move what it has loaded,
    // or the other operand's loads would wait for that.
    __device__ void load(int depth) {
        with_size<Sum>(side.size, [&](auto zero) {
            using Stored = decltype(zero);
            if (order(depth) == Quads::NONE) return load_each<Stored>(depth);
            const char *const from[] = {at, at + side.to_second_quad, at + side.to_third_quad,
                                        at + side.to_third_quad + side.to_second_quad};
#pragma unroll
            for (int i = 0; i < QUAD; i++) {
                const auto quad =
                    i < LINES && i < lines ? read_global<Quad<Stored>>(from[i]) : Quad<Stored>{};
#pragma unroll
                for (int j = 0; j < QUAD; j++) bits[i * QUAD + j] = quad.values[j];
            }
        });
    }

    // Waits for the patch, and moves on to the next.
    __device__ void take(int depth, int step) {
        if (LINES == QUAD && order(depth) == Quads::ALONG_LINES)
            reorder([](int k, int line) { return line * QUAD + k; });
        if (order(depth) == Quads::PAIRS_ALONG_K)
            reorder([](int i, int j) { return (i / 2 * 2 + j % 2) * QUAD + i % 2 * 2 + j / 2; });
        widen<Sum>(bits, side.matrices.type, side.size);
        at += step * k_stride();
    }

    __device__ Sum operator()(int line, int k) const { return decode<Sum>(bits[line * QUAD + k]); }

  private:
    const Side &side;
    const char *at;
    int lines, k_between_lines;
    Bits<Sum> bits[PATCH];

    __device__ int64_t k_stride() const { return side.matrices.column_stride; }
    __device__ int64_t line_stride() const { return side.line_stride; }

    __device__ Quads order(int depth) const {
        const bool is_whole = depth >= QUAD + (QUAD - 1) * k_between_lines &&
                              (side.quads != Quads::ALONG_LINES || lines == QUAD);
        return is_whole ? side.quads : Quads::NONE;
    }

    // place(i, j) is where in the patch number j of quad i belongs.
    template <class Place> __device__ void reorder(const Place &place) {
        Bits<Sum> loaded[PATCH];
#pragma unroll
        for (int i = 0; i < PATCH; i++) loaded[i] = bits[i];
#pragma unroll
        for (int i = 0; i < PATCH; i++) bits[place(i / QUAD, i % QUAD)] = loaded[i];
    }

    template <class Stored> __device__ void load_each(int depth) {
        const char *first = at;
#pragma unroll
        for (int line = 0; line < QUAD; line++, depth -= k_between_lines) {
            const char *from = first + (line & side.part_bits) * sizeof(Stored);
#pragma unroll
            for (int k = 0; k < QUAD; k++, from += k_stride())
                bits[line * QUAD + k] =
                    line < LINES && line < lines && k < depth ? read_global<Stored>(from) : 0;
            if (line % 2 || !side.part_bits) first += line_stride();
        }
    }
};

// Where a block works.
struct ThinTile {
    BatchIndex matrix;
    int64_t few, many, slice; // the first two count real lines
};

template <int LINES, class Sum>
__device__ __forceinline__ void sum_strand(Sum (&sums)[PATCH], const Launch &launch,
                                           const ThinPlan &plan, const ThinTile &tile, int group,
                                           int strand) {
    const int run = QUAD * THREADS >> plan.group_bits, between = plan.is_dot ? run : 0;
    const int step = plan.is_dot ? QUAD * run : run;
    const int64_t begin = tile.slice * launch.slice_depth, k = begin + strand * QUAD;
    PatchReader<Sum, LINES> few(plan.few, tile.matrix, tile.few, k, between);
    PatchReader<Sum> many(plan.many, tile.matrix, tile.many + group * QUAD, k, between);
    const int few_lines = plan.is_dot ? QUAD : min(plan.few.lines - tile.few, QUAD);
#pragma unroll 1
    for (int left = min(launch.k - begin, launch.slice_depth) - strand * QUAD; left > 0;
         left -= step) {
        many.load(left);
        few.load(left);
        few.take(left, step);
        many.take(left, step);
#pragma unroll
        for (int i = 0; i < LINES; i++) {
            if (i >= few_lines) break;
#pragma unroll
            for (int j = 0; j < PATCH; j++)
                sums[i * QUAD + j % QUAD] += few(i, j / QUAD) * many(j % QUAD, j / QUAD);
        }
    }
    if (LINES == QUAD && plan.is_dot)
        sums[0] = add_pairwise<Sum, QUAD>([&](int i) { return sums[i * QUAD + i]; });
}

// Wider sums have no registers for it, and leave it to the finish step.
template <class Sum> constexpr bool HAS_FULL_EPILOGUE = sizeof(Sum) == 4;

template <class Sum>
__device__ __forceinline__ void finish_element(const Sum (&totals)[QUAD][WIDEST],
                                               const Launch &launch, const ThinPlan &plan,
                                               const ThinTile &tile, int item) {
    const int of_few = plan.few.part_bits, of_many = plan.many.part_bits;
    const int i = item / WIDEST << of_few, j = item % WIDEST << of_many;
    if (i >= min(plan.few.lines - tile.few, plan.few.tile_lines) ||
        j >= min(plan.many.lines - tile.many, plan.many.tile_lines))
        return;
    const int64_t along_few = (tile.few + i) >> of_few, along_many = (tile.many + j) >> of_many;
    const int64_t row = plan.few_is_a ? along_few : along_many,
                  column = plan.few_is_a ? along_many : along_few;
    const DeviceEpilogue &epilogue = launch.epilogue;
    const ResultRun run = {tile.matrix.element(epilogue.c, row, column),
                           tile.matrix.element(epilogue.d, row, column) +
                               tile.slice * launch.shape.slice_stride,
                           0, 0, 1};
    if (of_few + of_many == 0) {
        const Vector<Sum, 1> sum = {totals[i][j]};
        if constexpr (HAS_FULL_EPILOGUE<Sum>) {
            finish_run(sum, FullInputs<1>{{epilogue, run}, tile.matrix, row, column});
        } else {
            finish_run(sum, LinearInputs<1>{epilogue, run});
        }
    } else if constexpr (std::is_floating_point_v<Sum>) {
        Complex<Sum> sum[] = {combine_parts<Sum>(
            of_few, of_many, [&](int p, int q) { return totals[i + p][j + q]; })};
        finish_complex_run<Sum>(sum, epilogue, run);
    }
}

template <class Sum> constexpr int BLOCKS = sizeof(Sum) == 8 ? 2 : 3;

// LINES are the most that the operand with fewer has in a tile. With two, another block has room.
template <class Sum, int LINES>
__global__ void __launch_bounds__(THREADS, BLOCKS<Sum> + (LINES < QUAD))
    thin_kernel(const __grid_constant__ Launch launch, const __grid_constant__ ThinPlan plan) {
    __shared__ Sum strands[PATCH][SEGMENTS][SEGMENT + 1], totals[QUAD][WIDEST];
    __shared__ ThinTile kept; // so that it takes no registers meanwhile
    int64_t number = block_number();
    if (number >= plan.blocks) return;
    ThinTile tile;
    tile.few = take_digit(number, plan.few.tiles) * plan.few.tile_lines;
    tile.many = take_digit(number, plan.many.tiles) * plan.many.tile_lines;
    tile.matrix = BatchIndex::take(number, launch.shape);
    tile.slice = number;
    if (threadIdx.x == 0) kept = tile;
    const int groups = 1 << plan.group_bits, each = THREADS >> plan.group_bits;
    const int group =
        plan.lanes_run_along_k ? threadIdx.x * groups / THREADS : threadIdx.x & (groups - 1);
    const int strand =
        plan.lanes_run_along_k ? threadIdx.x & (each - 1) : threadIdx.x >> plan.group_bits;
    ptx::griddepcontrol_wait();

    Sum sums[PATCH] = {};
    sum_strand<LINES>(sums, launch, plan, tile, group, strand);
    ptx::launch_dependents();
    const int used = min(plan.few.lines - tile.few, QUAD) * QUAD, slot = group * each + strand;
#pragma unroll
    for (int i = 0; i < LINES * QUAD; i++) {
        if (i < used) strands[i][slot / SEGMENT][slot % SEGMENT] = sums[i];
    }
    __syncthreads();
    const int segment = threadIdx.x % SEGMENTS;
#pragma unroll 1
    for (int own = threadIdx.x / SEGMENTS; own < used; own += THREADS / SEGMENTS) {
        Sum total = add_pairwise<Sum, SEGMENT>([&](int i) { return strands[own][segment][i]; });
#pragma unroll 1
        for (int distance = 1; distance * groups < SEGMENTS; distance *= 2)
            total += __shfl_xor_sync(ALL_LANES, total, distance);
        // All of a group's segments now have the same.
        totals[own / QUAD][segment * groups / SEGMENTS * QUAD + own % QUAD] = total;
    }
    __syncthreads();
#pragma unroll 1
    for (int item = threadIdx.x; item < used / QUAD * WIDEST; item += THREADS)
        finish_element(totals, launch, plan, kept, item);
}

Side describe_side(const Launch &launch, Role operand, int tile_lines, bool is_dot) {
    const OperandLines lines = lines_of(launch, operand);
    Side side = {};
    side.matrices = operand == ROLE_A ? launch.a : launch.b;
    side.matrices.row_stride = lines.stride;
    side.matrices.column_stride = lines.k_stride;
    side.lines = lines.count;
    side.tiles = ceil_div(lines.count, tile_lines);
    side.tile_lines = tile_lines;
    side.part_bits = lines.part_bits;
    const int element_bytes = type_size(side.matrices.type);
    side.size = element_bytes >> lines.part_bits;
    const int64_t between_lines = lines.count >> lines.part_bits == 1 ? 0 : lines.stride;
    side.line_stride = is_dot ? QUAD * THREADS * lines.k_stride : between_lines;
    const int boundary = min(QUAD * side.size, GPU_ALIGNMENT);
    if (lines.k_stride == element_bytes) {
        if (is_aligned(side.matrices, between_lines, boundary))
            side.quads = lines.part_bits ? Quads::PAIRS_ALONG_K : Quads::ALONG_K;
    } else if (side.line_stride == element_bytes) {
        if (is_aligned(side.matrices, lines.k_stride, boundary)) side.quads = Quads::ALONG_LINES;
    }
    const int64_t apart = side.quads == Quads::ALONG_LINES ? lines.k_stride : side.line_stride;
    const bool has_pairs = side.quads == Quads::PAIRS_ALONG_K;
    side.to_second_quad = has_pairs ? QUAD * side.size : apart;
    side.to_third_quad = has_pairs ? apart : 2 * apart;
    return side;
}

template <class Sum, int FEW, int MANY> Status launch_thin(const Launch *launch, void *stream) {
    ThinPlan plan;
    plan.few_is_a = real_rows(*launch) <= real_columns(*launch);
    plan.group_bits = __builtin_ctz(ceil_div(MANY, QUAD));
    plan.is_dot = FEW == 1;
    plan.few = describe_side(*launch, plan.few_is_a ? ROLE_A : ROLE_B, FEW, plan.is_dot);
    plan.many = describe_side(*launch, plan.few_is_a ? ROLE_B : ROLE_A, MANY, plan.is_dot);
    const Matrices &many = plan.many.matrices;
    plan.lanes_run_along_k = magnitude(many.column_stride) <= magnitude(many.row_stride);
    plan.blocks =
        plan.few.tiles * plan.many.tiles * matrix_count(launch->shape) * launch->shape.slices;
    const Geometry geometry = {plan.blocks, THREADS, 0, 1, true};
    if constexpr (std::is_same_v<Sum, float> && FEW > 1) {
        if (plan.few.lines <= 2)
            return launch_kernel<thin_kernel<Sum, 2>>(geometry, stream, *launch, plan);
    }
    return launch_kernel<thin_kernel<Sum, QUAD>>(geometry, stream, *launch, plan);
}

// The tile's M stands for the operand with fewer lines.
template <class Sum, int FEW, int MANY>
constexpr Kernel thin_row(const char *name, Type sum, float rate) {
    Kernel row = memory_bound_row(name, sum, &THIN_ARCHITECTURE, rate);
    row.tile_m = FEW;
    row.tile_n = MANY;
    row.tile_k = PATCH * THREADS / MANY;
    row.gpu.threads = THREADS;
    row.gpu.blocks_per_multiprocessor = BLOCKS<Sum>;
    row.gpu.strands = row.tile_k / QUAD;
    row.gpu.launch[RAGGED_NONE][EPILOGUE_LINEAR] = launch_thin<Sum, FEW, MANY>;
    if (HAS_FULL_EPILOGUE<Sum>)
        row.gpu.launch[RAGGED_NONE][EPILOGUE_FULL] = launch_thin<Sum, FEW, MANY>;
    return row;
}

} // namespace

constexpr Kernel THIN_KERNELS[] = {
    thin_row<float, 4, 128>("simt_f32_thin_4x128", TYPE_F32, 49.1),
    thin_row<float, 4, 32>("simt_f32_thin_4x32", TYPE_F32, 40),
    thin_row<float, 4, 4>("simt_f32_thin_4x4", TYPE_F32, 34.6),
    thin_row<float, 1, 1>("simt_f32_thin_1x1", TYPE_F32, 38.6),
    thin_row<double, 4, 128>("simt_f64_thin_4x128", TYPE_F64, 16.2),
    thin_row<double, 4, 32>("simt_f64_thin_4x32", TYPE_F64, 8.74),
    thin_row<double, 4, 4>("simt_f64_thin_4x4", TYPE_F64, 4.86),
    thin_row<double, 1, 1>("simt_f64_thin_1x1", TYPE_F64, 18.9),
    thin_row<uint32_t, 4, 128>("simt_i32_thin_4x128", TYPE_I32, 21.6),
    thin_row<uint32_t, 4, 32>("simt_i32_thin_4x32", TYPE_I32, 19.8),
    thin_row<uint32_t, 4, 4>("simt_i32_thin_4x4", TYPE_I32, 28.9),
    thin_row<uint32_t, 1, 1>("simt_i32_thin_1x1", TYPE_I32, 30),
    thin_row<uint64_t, 4, 128>("simt_i64_thin_4x128", TYPE_I64, 8),
    thin_row<uint64_t, 4, 32>("simt_i64_thin_4x32", TYPE_I64, 8),
    thin_row<uint64_t, 4, 4>("simt_i64_thin_4x4", TYPE_I64, 8),
    thin_row<uint64_t, 1, 1>("simt_i64_thin_1x1", TYPE_I64, 8),
    {},
};
