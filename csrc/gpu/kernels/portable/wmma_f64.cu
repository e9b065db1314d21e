// float64 on the double-precision tensor cores, which round as a chain of multiply-adds does.
#include "gpu/kernels/portable/pipelined.cuh"
#include "gpu/ptx/mma.cuh"

template <class Shape_, Major A_MAJOR, Major B_MAJOR> struct DoubleWarp {
    using Shape = Shape_;
    using Sum = double;
    static constexpr int K_BLOCK = 4, STEP = Shape::STEP_BYTES / sizeof(double);
    static constexpr int DOWN = Shape::WARP_M / 16, ACROSS = Shape::WARP_N / 8;
    using TileA = SharedTile<double, Shape::M, STEP, A_MAJOR>;
    using TileB = SharedTile<double, Shape::N, STEP, B_MAJOR>;

    struct Fragments {
        double a[DOWN][2], b[ACROSS];
    };

    double accumulators[DOWN][ACROSS][4] = {};

    __device__ static void load(Fragments &to, const TileA &a, const TileB &b, int first_k) {
        const int line = threadIdx.x % WARP / 4, k = first_k + threadIdx.x % 4;
#pragma unroll
        for (int i = 0; i < 2 * DOWN; i++)
            to.a[i / 2][i % 2] = *a.at(warp_row<Shape>() + i * 8 + line, k);
#pragma unroll
        for (int j = 0; j < ACROSS; j++) to.b[j] = *b.at(warp_column<Shape>() + j * 8 + line, k);
    }

    __device__ void multiply(const Fragments &k_block, int /*index*/) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                ptx::mma_sync(accumulators[i][j], k_block.a[i], k_block.b[j]);
        }
    }

    __device__ void spill(Strip<Sum, Shape::WARP_N> &strip, int i) const {
        strip.fill(accumulators[i]);
    }
};

namespace {

template <class Shape> Status launch_in_any_layout(const Launch *launch, void *stream) {
    constexpr Launcher *BY_MAJORS[2][2] = {
        {launch_pipelined<DoubleWarp<Shape, K_MAJOR, K_MAJOR>>,
         launch_pipelined<DoubleWarp<Shape, K_MAJOR, MN_MAJOR>>},
        {launch_pipelined<DoubleWarp<Shape, MN_MAJOR, K_MAJOR>>,
         launch_pipelined<DoubleWarp<Shape, MN_MAJOR, MN_MAJOR>>},
    };
    return BY_MAJORS[launch->a_major == MN_MAJOR][launch->b_major == MN_MAJOR](launch, stream);
}

template <class Shape> constexpr Kernel double_row(const char *name, float rate) {
    return pipelined_row<DoubleWarp<Shape, K_MAJOR, K_MAJOR>>(
        name, {BACKEND_WMMA, TYPE_BIT(TYPE_F64), TYPE_NONE, TYPE_F64, K_MAJOR | MN_MAJOR}, rate,
        launch_in_any_layout<Shape>);
}

//                            M    N    step bytes, warp's M and N, stages, blocks, architecture
using LargeBlock = BlockShape<128, 64, 128, 64, 32, 3, 2, 80>;
using SmallBlock = BlockShape<64, 64, 128, 32, 32, 3, 3, 80>;

} // namespace

constexpr Kernel WMMA_F64_KERNELS[] = {
    double_row<LargeBlock>("wmma_f64_128x64", 122),
    double_row<SmallBlock>("wmma_f64_64x64", 112),
    {},
};
