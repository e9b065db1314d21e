// Without tensor cores: each thread keeps a tile of accumulators in registers and adds one outer
// product for each k. Both operands are MN-major, so that one 16-byte load brings four of its rows
// or columns.
#include "gpu/kernels/portable/pipelined.cuh"

namespace {

template <class Shape_, class Number, bool SUMS_IN_HALF = false> struct SimtWarp {
    using Shape = Shape_;
    using Sum = Number;
    static constexpr int K_BLOCK = 1;
    static constexpr int STEP = Shape::STEP_BYTES / sizeof(Number);
    using TileA = SharedTile<Number, Shape::M, STEP, MN_MAJOR>;
    using TileB = SharedTile<Number, Shape::N, STEP, MN_MAJOR>;

    // The lanes, 4 down and 8 across, each hold 4 x 4 accumulators of every patch of the warp's
    // tile.
    static constexpr int PATCH_ROWS = STRIP_ROWS, PATCH_COLUMNS = 32;
    static constexpr int DOWN = Shape::WARP_M / PATCH_ROWS, ACROSS = Shape::WARP_N / PATCH_COLUMNS;
    __device__ static int lane_row() { return threadIdx.x % WARP / 8 * QUAD; }
    __device__ static int lane_column() { return threadIdx.x % 8 * QUAD; }

    struct Fragments {
        Quad<Number> a[DOWN], b[ACROSS];
    };

    // A long float32 sum would lose digits, so it moves into a total every so many steps.
    static constexpr bool HAS_TOTALS = std::is_same_v<Number, float> && !SUMS_IN_HALF;
    static constexpr int STEPS_IN_SUM = 256 / STEP;

    Quad<Number> accumulators[DOWN * QUAD][ACROSS] = {}, totals[DOWN * QUAD][ACROSS] = {};
    int steps = 0;

    __device__ static void load(Fragments &to, const TileA &a, const TileB &b, int k) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            const int row = warp_row<Shape>() + i * PATCH_ROWS + lane_row();
            to.a[i] = *reinterpret_cast<const Quad<Number> *>(a.at(row, k));
        }
#pragma unroll
        for (int j = 0; j < ACROSS; j++) {
            const int column = warp_column<Shape>() + j * PATCH_COLUMNS + lane_column();
            to.b[j] = *reinterpret_cast<const Quad<Number> *>(b.at(column, k));
        }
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
        if (HAS_TOTALS && index == STEP - 1 && ++steps % STEPS_IN_SUM == 0) {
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
        for (int lane = 0; lane < QUAD && HAS_TOTALS; lane++)
            both.values[lane] += totals[i][j].values[lane];
        return both;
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
using LongWordBlock = BlockShape<64, 64, 64, 32, 32, 3, 3>; // 8-byte sums need more registers

constexpr KernelFamily family(Type type) {
    return {BACKEND_SIMT, TYPE_BIT(type), TYPE_NONE, type, MN_MAJOR};
}

constexpr KernelFamily HALF_SUMS = {BACKEND_SIMT, TYPE_BIT(TYPE_F16), TYPE_F32, TYPE_F16, MN_MAJOR};

} // namespace

// Integers are unsigned here, so that their sums wrap.
constexpr Kernel SIMT_KERNELS[] = {
    pipelined_row<SimtWarp<LargeBlock, float>>("simt_f32_128x128", family(TYPE_F32), 110),
    pipelined_row<SimtWarp<SmallBlock, float>>("simt_f32_64x64", family(TYPE_F32), 96),
    pipelined_row<SimtWarp<SmallBlock, float, true>>("simt_f16_sum16_64x64", HALF_SUMS, 70),
    pipelined_row<SimtWarp<LongWordBlock, double>>("simt_f64_64x64", family(TYPE_F64), 45),
    pipelined_row<SimtWarp<SmallBlock, uint32_t>>("simt_i32_64x64", family(TYPE_I32), 55),
    pipelined_row<SimtWarp<LongWordBlock, uint64_t>>("simt_i64_64x64", family(TYPE_I64), 12),
    {},
};
