// A warp's work on tensor cores, through the WMMA API, which reads both layouts of either operand.
#pragma once

#include <mma.h>

#include "gpu/kernels/portable/mma_warp.cuh"

// The wide block needs more shared memory than Turing or a GeForce has; the others fit everywhere.
//                             M    N    step bytes, warp's M and N, stages, blocks, architecture
using WideBlock = BlockShape<128, 256, 128, 64, 64, 3, 1, 80>;
using SquareBlock = BlockShape<128, 128, 64, 64, 64, 3, 2>;
using SmallBlock = BlockShape<64, 64, 128, 32, 32, 3, 4>;

template <class Shape_, class Element, class Sum_, Major A_MAJOR, Major B_MAJOR> struct WmmaWarp {
    using Shape = Shape_;
    using Sum = Sum_;
    static constexpr int SIDE = 16, K_BLOCK = 16;
    static constexpr int DOWN = Shape::WARP_M / SIDE, ACROSS = Shape::WARP_N / SIDE;
    static constexpr int STEP = Shape::STEP_BYTES / sizeof(Element);
    using TileA = SharedTile<Element, Shape::M, STEP, A_MAJOR>;
    using TileB = SharedTile<Element, Shape::N, STEP, B_MAJOR>;
    template <class Tile> using Fetcher = TileFetcher<Tile, Shape::THREADS>;
    static constexpr bool TAKES_COMPLEX = false;
    static constexpr int RUN_BYTES = 0;

    template <class Use, class T, class Layout = void>
    using Fragment = nvcuda::wmma::fragment<Use, SIDE, SIDE, K_BLOCK, T, Layout>;
    template <bool ROWS_ARE_CONTIGUOUS>
    using Layout =
        std::conditional_t<ROWS_ARE_CONTIGUOUS, nvcuda::wmma::row_major, nvcuda::wmma::col_major>;

    struct Fragments {
        Fragment<nvcuda::wmma::matrix_a, Element, Layout<A_MAJOR == K_MAJOR>> a[DOWN];
        Fragment<nvcuda::wmma::matrix_b, Element, Layout<B_MAJOR == MN_MAJOR>> b[ACROSS];
    };

    Fragment<nvcuda::wmma::accumulator, Sum> accumulators[DOWN][ACROSS];

    __device__ WmmaWarp() {
#pragma unroll
        for (int i = 0; i < DOWN * ACROSS; i++)
            fill_fragment(accumulators[i / ACROSS][i % ACROSS], Sum(0));
    }

    __device__ static void load(Fragments &to, const TileA &a, const TileB &b, int k) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            load_matrix_sync(to.a[i], a.at(warp_row<Shape>() + i * SIDE, k), TileA::PITCH);
        }
#pragma unroll
        for (int j = 0; j < ACROSS; j++) {
            load_matrix_sync(to.b[j], b.at(warp_column<Shape>() + j * SIDE, k), TileB::PITCH);
        }
    }

    __device__ void multiply(const Fragments &k_block, int /*index*/) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                mma_sync(accumulators[i][j], k_block.a[i], k_block.b[j], accumulators[i][j]);
        }
    }

    __device__ void spill(Strip<Sum, Shape::WARP_N> &strip, int i) const {
#pragma unroll
        for (int j = 0; j < ACROSS; j++) {
            store_matrix_sync(&strip.rows[0][j * SIDE], accumulators[i][j], strip.PITCH,
                              nvcuda::wmma::mem_row_major);
        }
    }
};

// The WMMA API loads bfloat16 an element at a time, and runs out of registers.
template <class Shape, class Element, class Sum, Major A_MAJOR, Major B_MAJOR>
using TwoByteWarp = std::conditional_t<std::is_same_v<Element, half>,
                                       WmmaWarp<Shape, Element, Sum, A_MAJOR, B_MAJOR>,
                                       MmaWarp<Shape, Element, Element, A_MAJOR, B_MAJOR>>;

template <class Shape, class Element, class Sum>
Status launch_in_any_layout(const Launch *launch, void *stream) {
    constexpr Launcher *BY_LAYOUT[2][2] = {
        {launch_pipelined<TwoByteWarp<Shape, Element, Sum, K_MAJOR, K_MAJOR>>,
         launch_pipelined<TwoByteWarp<Shape, Element, Sum, K_MAJOR, MN_MAJOR>>},
        {launch_pipelined<TwoByteWarp<Shape, Element, Sum, MN_MAJOR, K_MAJOR>>,
         launch_pipelined<TwoByteWarp<Shape, Element, Sum, MN_MAJOR, MN_MAJOR>>},
    };
    return BY_LAYOUT[launch->a_major == MN_MAJOR][launch->b_major == MN_MAJOR](launch, stream);
}

template <class Shape, class Element, class Sum>
constexpr Kernel wmma_row(const char *name, Type operand_type, Type sum_type, float rate) {
    return pipelined_row<TwoByteWarp<Shape, Element, Sum, K_MAJOR, K_MAJOR>>(
        name, {BACKEND_WMMA, TYPE_BIT(operand_type), TYPE_NONE, sum_type, K_MAJOR | MN_MAJOR}, rate,
        launch_in_any_layout<Shape, Element, Sum>);
}
