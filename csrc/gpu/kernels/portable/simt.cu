// Without tensor cores: each thread keeps a tile of accumulators in registers and adds one outer
// product for each k. Both operands become MN-major on their way into shared memory, so that one
// 16-byte load brings four of its rows or columns.
#include "gpu/kernels/portable/pipelined.cuh"
#include "gpu/kernels/portable/strided_stage.cuh"

namespace {

template <class Number_, int EXTENT_, int DEPTH_> struct SimtTile {
    using Number = Number_;
    static constexpr int EXTENT = EXTENT_, DEPTH = DEPTH_, ELEMENT_BYTES = sizeof(Number);
    static constexpr bool KEEPS_ORDER = false;
    // cp.async fetches a 32-byte sector twice unless it stays one here.
    static constexpr int PITCH = EXTENT * sizeof(Number) + 32;

    alignas(32) char bytes[DEPTH * PITCH];

    struct Layout {};
    static Layout layout_for(bool /*runs_along_k*/, int /*parts*/) { return {}; }

    __device__ static int offset(Layout, int line, int k) {
        return k * PITCH + line * ELEMENT_BYTES;
    }
    __device__ static int moved(Layout, int start, int lines, int k) {
        return start + offset({}, lines, k);
    }
};

template <class Shape_, class Number, bool SUMS_IN_HALF = false> struct SimtWarp {
    using Shape = Shape_;
    using Sum = Number;
    static constexpr int K_BLOCK = 1;
    static constexpr int STEP = Shape::STEP_BYTES / sizeof(Number);
    using TileA = SimtTile<Number, Shape::M, STEP>;
    using TileB = SimtTile<Number, Shape::N, STEP>;
    template <class Tile> using Fetcher = StridedFetcher<Tile, Shape::THREADS>;
    static constexpr bool TAKES_COMPLEX = std::is_floating_point_v<Number> && !SUMS_IN_HALF;
    static constexpr int RUN_BYTES = TAKES_COMPLEX ? sizeof(Quad<Number>) : 0;

    // The lanes, 4 down and 8 across, each hold 4 x 4 accumulators of every patch of the warp's
    // tile. Shared memory serves 16-byte loads twice as fast if, of each four lanes, two pairs
    // read the same.
    static constexpr int PATCH_ROWS = STRIP_ROWS, PATCH_COLUMNS = 32;
    static constexpr int DOWN = Shape::WARP_M / PATCH_ROWS, ACROSS = Shape::WARP_N / PATCH_COLUMNS;
    __device__ static int lane_row() {
        return (threadIdx.x / 16 % 2 * 2 + threadIdx.x / 2 % 2) * QUAD;
    }
    __device__ static int lane_column() {
        return (threadIdx.x / 4 % 4 * 2 + threadIdx.x % 2) * QUAD;
    }

    struct Fragments {
        Quad<Number> a[DOWN], b[ACROSS];
    };

    // A long float32 sum would lose digits, so it moves into a total every so many steps.
    static constexpr bool HAS_TOTALS = std::is_same_v<Number, float> && !SUMS_IN_HALF;

    Quad<Number> accumulators[DOWN * QUAD][ACROSS] = {};
    Quad<Number> totals[DOWN * QUAD][ACROSS] = {};
    int steps = 0;
    const int first_row = ptx::held(warp_row<Shape>() + lane_row()),
              first_column = ptx::held(warp_column<Shape>() + lane_column());

    static constexpr int SUMS = DOWN * QUAD * ACROSS * QUAD,
                         STATE = HAS_TOTALS ? 2 * SUMS + 1 : SUMS;

    template <class Action> __device__ void for_each_state(const Action &act) {
#pragma unroll
        for (int i = 0; i < SUMS; i++) {
            act(accumulators[i / QUAD / ACROSS][i / QUAD % ACROSS].values[i % QUAD]);
            if (HAS_TOTALS) act(totals[i / QUAD / ACROSS][i / QUAD % ACROSS].values[i % QUAD]);
        }
        if (HAS_TOTALS) act(steps);
    }

    template <class ViewA, class ViewB>
    __device__ void load(Fragments &to, const ViewA &a, const ViewB &b, int k) const {
#pragma unroll
        for (int i = 0; i < DOWN; i++)
            to.a[i] = a.template read<Quad<Number>>(first_row, 0, i * PATCH_ROWS, k);
#pragma unroll
        for (int j = 0; j < ACROSS; j++)
            to.b[j] = b.template read<Quad<Number>>(first_column, 0, j * PATCH_COLUMNS, k);
    }

    __device__ void multiply(const Fragments &k_block, int index) {
#pragma unroll
        for (int i = 0; i < DOWN * QUAD; i++) {
#pragma unroll
            for (int j = 0; j < ACROSS * QUAD; j++) {
                Number &sum = accumulators[i][j / QUAD].values[j % QUAD];
                sum += k_block.a[i / QUAD].values[i % QUAD] * k_block.b[j / QUAD].values[j % QUAD];
                // Tensor cores round a float16 sum after every 16 products.
                if constexpr (SUMS_IN_HALF) sum = index % 16 == 15 ? float(half(sum)) : sum;
            }
        }
        if constexpr (HAS_TOTALS) {
            constexpr int STEPS_IN_SUM = 256 / STEP;
            if (index < STEP - 1 || ++steps < STEPS_IN_SUM) return;
            steps = 0;
#pragma unroll
            for (int i = 0; i < DOWN * QUAD * ACROSS; i++) {
                totals[i / ACROSS][i % ACROSS] = total(i / ACROSS, i % ACROSS);
                accumulators[i / ACROSS][i % ACROSS] = {};
            }
        }
    }

    __device__ Quad<Number> total(int i, int j) const {
        Quad<Number> both = accumulators[i][j];
#pragma unroll
        for (int lane = 0; lane < QUAD; lane++) {
            Number &sum = both.values[lane];
            // Even a total of zero settles a zero's sign, which padding K would otherwise decide.
            sum += totals[i][j].values[lane];
            if constexpr (SUMS_IN_HALF) sum = half(sum);
        }
        return both;
    }

    __device__ void finish(const DeviceEpilogue &epilogue, const FragmentPlace &place) const {
        Number sums[SUMS];
#pragma unroll
        for (int i = 0; i < SUMS; i++)
            sums[i] = total(i / QUAD / ACROSS, i / QUAD % ACROSS).values[i % QUAD];
        finish_fragment<QUAD>(
            sums, epilogue, place.moved(epilogue, {lane_row(), lane_column()}), [](int run) {
                const int row = run / ACROSS;
                return Offset{row / QUAD * PATCH_ROWS + row % QUAD, run % ACROSS * PATCH_COLUMNS};
            });
    }

    // Each 4 x 4 sums make 2 x 2 elements.
    __device__ void finish_complex(const DeviceEpilogue &epilogue,
                                   const FragmentPlace &place) const {
        Number parts[SUMS / 2];
#pragma unroll
        for (int i = 0; i < SUMS / 2; i++) {
            const int run = i / QUAD;
            parts[i] =
                combine_parts<Number>(true, true, [&](int p, int q) {
                    return total(run / ACROSS * 2 + p, run % ACROSS).values[i % QUAD / 2 * 2 + q];
                }).values[i % 2];
        }
        finish_fragment<2, 2>(
            parts, epilogue, place.moved(epilogue, {lane_row() / 2, lane_column() / 2}),
            [](int run) {
                const int row = run / ACROSS;
                return Offset{row / 2 * PATCH_ROWS / 2 + row % 2, run % ACROSS * PATCH_COLUMNS / 2};
            });
    }

    __device__ void spill(Strip<Sum, Shape::WARP_N> &strip, int patch) const {
#pragma unroll
        for (int i = 0; i < QUAD; i++) {
#pragma unroll
            for (int j = 0; j < ACROSS; j++) {
                Sum *to = &strip.rows[lane_row() + i][j * PATCH_COLUMNS + lane_column()];
                *reinterpret_cast<Quad<Sum> *>(to) = total(patch * QUAD + i, j);
            }
        }
    }
};

//                            M    N    step bytes, warp's M and N, stages, blocks
using LargeBlock = BlockShape<128, 128, 64, 32, 64, 3, 1>;
using SmallBlock = BlockShape<64, 64, 64, 32, 32, 3, 4>;
using FlatBlock = BlockShape<32, 128, 64, 32, 32, 3, 4>;
using TallBlock = BlockShape<128, 32, 64, 32, 32, 3, 4>;
using TinyBlock = BlockShape<32, 32, 128, 16, 32, 3, 8>;
using LongWordBlock = BlockShape<64, 64, 64, 32, 32, 3, 2>; // 8-byte sums need more registers

// Products for the largest tile repay transposing an operand first, which spares it the narrow
// copies.
constexpr KernelFamily family(Type type, unsigned majors = K_MAJOR | MN_MAJOR) {
    return {BACKEND_SIMT, TYPE_BIT(type), TYPE_NONE, type, majors};
}

constexpr KernelFamily HALF_SUMS = {BACKEND_SIMT, TYPE_BIT(TYPE_F16), TYPE_F32, TYPE_F16,
                                    K_MAJOR | MN_MAJOR};

} // namespace

// Integers are unsigned here, so that their sums wrap.
constexpr Kernel SIMT_KERNELS[] = {
    pipelined_row<SimtWarp<LargeBlock, float>>("simt_f32_128x128", family(TYPE_F32, MN_MAJOR), 125),
    grouped_row<SimtWarp<SmallBlock, float>>("simt_f32_64x64", family(TYPE_F32), 86.7),
    pipelined_row<SimtWarp<FlatBlock, float>>("simt_f32_32x128", family(TYPE_F32), 86),
    pipelined_row<SimtWarp<TallBlock, float>>("simt_f32_128x32", family(TYPE_F32), 71.2),
    pipelined_row<SimtWarp<TinyBlock, float>>("simt_f32_32x32", family(TYPE_F32), 61.9),
    grouped_row<SimtWarp<SmallBlock, float, true>>("simt_f16_sum16_64x64", HALF_SUMS, 70),
    grouped_row<SimtWarp<LongWordBlock, double>>("simt_f64_64x64", family(TYPE_F64), 50.3),
    grouped_row<SimtWarp<SmallBlock, uint32_t>>("simt_i32_64x64", family(TYPE_I32), 57.6),
    pipelined_row<SimtWarp<LongWordBlock, uint64_t>>("simt_i64_64x64", family(TYPE_I64), 12),
    {},
};
