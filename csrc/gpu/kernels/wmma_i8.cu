// int8 and uint8 in any pairing, summed exactly in int32. Tensor cores read bytes only along K.
#include "gpu/kernels/wmma.cuh"
#include "gpu/ptx/mma.cuh"

template <class Shape_, class A, class B> struct ByteWarp {
    using Shape = Shape_;
    using Sum = int32_t;
    static constexpr int SLICE = 32;
    static constexpr int DOWN = Shape::WARP_M / 16, ACROSS = Shape::WARP_N / 8;
    using TileA = SharedTile<A, Shape::M, Shape::STEP_BYTES, K_MAJOR>;
    using TileB = SharedTile<B, Shape::N, Shape::STEP_BYTES, K_MAJOR>;

    struct Fragments {
        uint32_t a[DOWN][4];
        uint32_t b[ACROSS / 2][4]; // one load serves two instructions
    };

    int32_t sums[DOWN][ACROSS][4] = {};

    __device__ static void load(Fragments &to, const TileA &a, const TileB &b, int k) {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            const int row = warp_row<Shape>() + i * 16 + lane % 16;
            ptx::load_matrices(to.a[i], a.at(row, k + lane / 16 * 16));
        }
#pragma unroll
        for (int j = 0; j < ACROSS / 2; j++) {
            const int column = warp_column<Shape>() + j * 16 + lane / 16 * 8 + lane % 8;
            ptx::load_matrices(to.b[j], b.at(column, k + lane / 8 % 2 * 16));
        }
    }

    __device__ void multiply(const Fragments &slice, int /*index*/) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
#pragma unroll
            for (int j = 0; j < ACROSS; j++) {
                ptx::multiply_bytes<A, B>(sums[i][j], slice.a[i], &slice.b[j / 2][j % 2 * 2]);
            }
        }
    }

    __device__ void spill(Strip<Sum, Shape::WARP_N> &strip, int i) const {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int j = 0; j < ACROSS; j++) {
            const int32_t (&sum)[4] = sums[i][j];
            const int column = j * 8 + lane % 4 * 2;
            *reinterpret_cast<int2 *>(&strip.rows[lane / 4][column]) = {sum[0], sum[1]};
            *reinterpret_cast<int2 *>(&strip.rows[lane / 4 + 8][column]) = {sum[2], sum[3]};
        }
    }
};

template <class Shape> Status launch_with_any_signs(const Launch *launch, void *stream) {
    constexpr Status (*BY_SIGNS[2][2])(const Launch *, void *) = {
        {launch_pipelined<ByteWarp<Shape, int8_t, int8_t>>,
         launch_pipelined<ByteWarp<Shape, int8_t, uint8_t>>},
        {launch_pipelined<ByteWarp<Shape, uint8_t, int8_t>>,
         launch_pipelined<ByteWarp<Shape, uint8_t, uint8_t>>},
    };
    return BY_SIGNS[launch->a.type == TYPE_U8][launch->b.type == TYPE_U8](launch, stream);
}

template <class Shape> constexpr Kernel byte_row(const char *name, float rate) {
    return pipelined_row<ByteWarp<Shape, int8_t, int8_t>>(
        name, {BACKEND_WMMA, TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8), TYPE_NONE, TYPE_I32, K_MAJOR},
        rate, launch_with_any_signs<Shape>);
}

constexpr Kernel WMMA_I8_KERNELS[] = {
    byte_row<WideBlock>("wmma_i8_128x256", 1900),
    byte_row<SquareBlock>("wmma_i8_128x128", 1400),
    byte_row<SmallBlock>("wmma_i8_64x64", 950),
    {},
};
