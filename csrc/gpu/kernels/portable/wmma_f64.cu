// float64 on the double-precision tensor cores, which round as a chain of multiply-adds does.
#include "gpu/kernels/portable/pipelined.cuh"
#include "gpu/kernels/portable/strided_stage.cuh"
#include "gpu/ptx/mma.cuh"

namespace {

// Each 16 lines are 16 rows of 128 bytes, which hold what is contiguous in the operand. cp.async
// takes twice as long or more if they are padded, so a swizzle spreads a fragment over the banks
// instead.
template <int EXTENT_> struct DoubleTile {
    using Number = double;
    static constexpr int EXTENT = EXTENT_, DEPTH = 16, ELEMENT_BYTES = sizeof(double);
    static constexpr bool KEEPS_ORDER = true;
    static constexpr int BLOCK_BYTES = 16 * DEPTH * ELEMENT_BYTES;

    alignas(GPU_CACHE_LINE) char bytes[EXTENT / 16 * BLOCK_BYTES];

    // The bits of an offset that change with 4 more of K, and with 8 more lines.
    struct Layout {
        int k_bit, line_bit;
    };
    enum { ALONG_K = 32, PAIRS_ALONG_K = 64, ACROSS_K = 512 };

    static Layout layout_for(bool runs_along_k, int parts) {
        if (!runs_along_k) return {ACROSS_K, 64};
        return {parts == 2 ? PAIRS_ALONG_K : ALONG_K, 1024};
    }

    __device__ static int offset(const Layout &layout, unsigned any_line, unsigned k) {
        const unsigned line = any_line % 16;
        const unsigned within = layout.k_bit == ACROSS_K ? k * 16 + (line ^ k % 4 * 4)
                                : layout.k_bit == ALONG_K
                                    ? line * 16 + (k ^ line % 4 * 4)
                                    : line / 2 * 32 + (k ^ line / 2 % 2 * 4) * 2 + line % 2;
        return any_line / 16 * BLOCK_BYTES + within * ELEMENT_BYTES;
    }

    // From one of the first 8 lines of a block, and of the first 4 values of K if those move.
    __device__ static int moved(const Layout &layout, int offset, int lines, int k) {
        return (offset ^ k / 4 * layout.k_bit ^ lines / 8 % 2 * layout.line_bit) +
               lines / 16 * BLOCK_BYTES;
    }
};

template <class Shape_> struct DoubleWarp {
    using Shape = Shape_;
    using Sum = double;
    static constexpr int K_BLOCK = 4, STEP = Shape::STEP_BYTES / sizeof(double);
    static constexpr int DOWN = Shape::WARP_M / 16, ACROSS = Shape::WARP_N / 8;
    using TileA = DoubleTile<Shape::M>;
    using TileB = DoubleTile<Shape::N>;
    static_assert(STEP == TileA::DEPTH);
    template <class Tile> using Fetcher = StridedFetcher<Tile, Shape::THREADS>;
    static constexpr bool TAKES_COMPLEX = true;
    static constexpr int RUN_BYTES = 2 * sizeof(double);

    struct Fragments {
        double a[DOWN][2], b[ACROSS];
    };

    double accumulators[DOWN][ACROSS][4] = {};

    static constexpr int STATE = DOWN * ACROSS * 4;

    template <class Action> __device__ void for_each_state(const Action &act) {
#pragma unroll
        for (int i = 0; i < STATE; i++) act(accumulators[i / 4 / ACROSS][i / 4 % ACROSS][i % 4]);
    }

    template <class ViewA, class ViewB>
    __device__ static void load(Fragments &to, const ViewA &a, const ViewB &b, int k) {
        const int line = threadIdx.x % WARP / 4, own_k = threadIdx.x % 4;
#pragma unroll
        for (int i = 0; i < 2 * DOWN; i++)
            to.a[i / 2][i % 2] = a.template read<double>(warp_row<Shape>() + line, own_k, i * 8, k);
#pragma unroll
        for (int j = 0; j < ACROSS; j++)
            to.b[j] = b.template read<double>(warp_column<Shape>() + line, own_k, j * 8, k);
    }

    __device__ void multiply(const Fragments &k_block, int /*index*/) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                ptx::mma_sync(accumulators[i][j], k_block.a[i], k_block.b[j]);
        }
    }

    __device__ static Offset offset_of(int pair) {
        return {pair / 2 / ACROSS * 16 + pair % 2 * 8, pair / 2 % ACROSS * 8};
    }

    __device__ void finish(const DeviceEpilogue &epilogue, const FragmentPlace &place) {
        const int lane = threadIdx.x % WARP;
        finish_fragment<2>(reinterpret_cast<double (&)[STATE]>(accumulators), epilogue,
                           place.moved(epilogue, {lane / 4, lane % 4 * 2}),
                           [](int pair) { return offset_of(pair); });
    }

    // Lanes four apart have the products of an element's real and imaginary part of a. They swap
    // those with b's imaginary part, and each makes one part of the element.
    __device__ void finish_complex(const DeviceEpilogue &epilogue, const FragmentPlace &place) {
        const int lane = threadIdx.x % WARP, part = lane / 4 % 2;
        const double *sums = &accumulators[0][0][0];
        double parts[STATE / 2];
#pragma unroll
        for (int i = 0; i < STATE / 2; i++)
            parts[i] =
                fma(part ? 1.0 : -1.0, __shfl_xor_sync(ALL_LANES, sums[2 * i + 1], 4), sums[2 * i]);
        finish_fragment<1>(parts, epilogue,
                           place.moved(epilogue, {lane / 8, lane % 4}, part * sizeof(double)),
                           [](int pair) {
                               const Offset real = offset_of(pair);
                               return Offset{real.rows / 2, real.columns / 2};
                           });
    }

    __device__ void spill(Strip<Sum, Shape::WARP_N> &strip, int i) const {
        strip.fill(accumulators[i]);
    }
};

template <int M, int N, int WARP_M, int WARP_N, int STAGES, int BLOCKS>
constexpr Kernel double_row(const char *name, float rate) {
    using Warp = DoubleWarp<BlockShape<M, N, 128, WARP_M, WARP_N, STAGES, BLOCKS, 80>>;
    const KernelFamily family = {BACKEND_WMMA, TYPE_BIT(TYPE_F64), TYPE_NONE, TYPE_F64,
                                 K_MAJOR | MN_MAJOR};
    if constexpr (M == 64 && N == 64) {
        return grouped_row<Warp>(name, family, rate);
    } else {
        return pipelined_row<Warp>(name, family, rate);
    }
}

} // namespace

constexpr Kernel WMMA_F64_KERNELS[] = {
    //         M    N    warp's M and N, stages, blocks
    double_row<128, 128, 64, 32, 4, 1>("wmma_f64_128x128", 159),
    double_row<128, 64, 64, 32, 3, 2>("wmma_f64_128x64", 129),
    double_row<64, 64, 32, 32, 4, 3>("wmma_f64_64x64", 127),
    double_row<32, 64, 32, 16, 4, 4>("wmma_f64_32x64", 115),
    double_row<64, 32, 16, 32, 4, 4>("wmma_f64_64x32", 113),
    double_row<32, 32, 16, 16, 6, 4>("wmma_f64_32x32", 90.3),
    double_row<16, 32, 16, 8, 7, 5>("wmma_f64_16x32", 57.7),
    {},
};
