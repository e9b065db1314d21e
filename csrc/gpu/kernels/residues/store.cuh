// The epilogue of a product of residues: each int32 sum becomes one byte, and goes straight from
// the registers to its plane, in the order of place_of_column.
#pragma once

#include <initializer_list>

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/vector.cuh"

// For sums in int32.
struct PlaneReducers {
    Reducer of[2][MOST_PLANES] = {}; // real, and complex

    __host__ __device__ constexpr PlaneReducers() noexcept {
        for (const Type type : {TYPE_F64, TYPE_C128}) {
            const bool is_complex = type == TYPE_C128;
            for (int plane = 0; plane < RESIDUE_PLANES(type); plane++)
                of[is_complex][plane] = reducer_for(modulus_of(is_complex, plane), 0, 1);
        }
    }
};

// The planes are a launch's last batch axis. The table is local, so that only files that read it
// have it: constant memory slows the launch of every kernel in a file.
__device__ __forceinline__ Reducer reducer_of_plane(bool is_complex, int plane) {
    static __constant__ const PlaneReducers REDUCERS;
    return REDUCERS.of[is_complex][plane];
}

// The lowest byte of each.
__device__ __forceinline__ uint32_t pack_bytes(uint32_t x, uint32_t y, uint32_t z, uint32_t w) {
    return __byte_perm(__byte_perm(x, y, 0x40), __byte_perm(z, w, 0x40), 0x5410);
}

// `sums` are a lane's share of 16 rows, as the tensor cores leave them. `to` is their corner, from
// which the result has so many rows and columns.
template <class Sum, int COUNT>
__device__ __forceinline__ void store_residues(const Sum (&sums)[COUNT], const Reducer &reducer,
                                               char *to, int64_t pitch, int rows, int columns) {
    constexpr int IN_GROUP = COLUMN_GROUP / 2, APART = COLUMNS_APART / 2; // among the sums
    static_assert(COUNT % IN_GROUP == 0);
    const int lane = threadIdx.x % WARP;
    to += lane / 4 * pitch + lane % 4 * sizeof(uint4);
#pragma unroll
    for (int run = 0; run < 2 * COUNT / IN_GROUP; run++) {
        const int group = run / 2, half = run % 2;
        Vector<uint32_t, 4> words;
#pragma unroll
        for (int word = 0; word < 4; word++) {
            const auto byte = [&](int i) {
                return residue_of_int32(
                    &reducer,
                    sums[group * IN_GROUP + i * APART + word / 2 * 4 + half * 2 + word % 2]);
            };
            words.values[word] = pack_bytes(byte(0), byte(1), byte(2), byte(3));
        }
        if (lane / 4 + 8 * half < rows && group * COLUMN_GROUP < columns)
            write_global(to + 8 * half * pitch + group * COLUMN_GROUP, words);
    }
}
