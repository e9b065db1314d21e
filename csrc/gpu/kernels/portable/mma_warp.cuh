// A warp's work on tensor cores, through ldmatrix and mma.sync, for the types that the WMMA API
// serves badly. Only two-byte elements may be MN-major.
#pragma once

#include "gpu/kernels/portable/pipelined.cuh"
#include "gpu/ptx/mma.cuh"

template <class Shape_, class A, class B, Major A_MAJOR = K_MAJOR, Major B_MAJOR = K_MAJOR>
struct MmaWarp {
    using Shape = Shape_;
    using Sum = std::conditional_t<std::is_integral_v<A>, int32_t, float>;
    static constexpr int K_BLOCK = 32 / sizeof(A), STEP = Shape::STEP_BYTES / sizeof(A);
    static constexpr int DOWN = Shape::WARP_M / 16, ACROSS = Shape::WARP_N / 8;
    using TileA = SharedTile<A, Shape::M, STEP, A_MAJOR>;
    using TileB = SharedTile<B, Shape::N, STEP, B_MAJOR>;
    template <class Tile> using Fetcher = TileFetcher<Tile, Shape::THREADS>;
    static constexpr bool TAKES_COMPLEX = false;
    static constexpr int RUN_BYTES = 0;

    struct Fragments {
        uint32_t a[DOWN][4];
        uint32_t b[ACROSS / 2][4]; // one load serves two instructions
    };

    Sum accumulators[DOWN][ACROSS][4] = {};

    // Each group of eight lanes names the corner of one of the four matrices.
    template <class Tile>
    __device__ static void load_matrices(uint32_t (&to)[4], const Tile &tile, int index, int k) {
        const int line = threadIdx.x % 8;
        if constexpr (Tile::IS_K_MAJOR) {
            ptx::ldmatrix(to, ptx::shared_address(tile.at(index + line, k)));
        } else {
            ptx::ldmatrix_trans(to, ptx::shared_address(tile.at(index, k + line)));
        }
    }

    __device__ static void load(Fragments &to, const TileA &a, const TileB &b, int k) {
        const int low = threadIdx.x / 8 % 2, high = threadIdx.x / 16 % 2;
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            load_matrices(to.a[i], a, warp_row<Shape>() + i * 16 + low * 8,
                          k + high * (K_BLOCK / 2));
        }
#pragma unroll
        for (int j = 0; j < ACROSS / 2; j++) {
            load_matrices(to.b[j], b, warp_column<Shape>() + j * 16 + high * 8,
                          k + low * (K_BLOCK / 2));
        }
    }

    __device__ void multiply(const Fragments &k_block, int /*index*/) {
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
#pragma unroll
            for (int j = 0; j < ACROSS; j++) {
                ptx::mma_sync<A, B>(accumulators[i][j], k_block.a[i], &k_block.b[j / 2][j % 2 * 2]);
            }
        }
    }

    __device__ void spill(Strip<Sum, Shape::WARP_N> &strip, int i) const {
        strip.fill(accumulators[i]);
    }
};
