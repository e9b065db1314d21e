// Whether a guarded launch has anything to do in a part of the result. See plan/guard.h.
#pragma once

#include "gpu/kernels/element.cuh"

// Along one axis of the result.
struct ProofTiles {
    int first, last;
};

template <class Index>
__device__ __forceinline__ ProofTiles proof_tiles_of(Index start, int length, Index extent) {
    return {int(start / PROOF_TILE), int((min(start + length, extent) - 1) / PROOF_TILE)};
}

// `verdicts` are those of one matrix.
__device__ __forceinline__ bool has_tile_for(const Guard &guard, const char *verdicts,
                                             int64_t pitch, ProofTiles rows, ProofTiles columns) {
#pragma unroll 1
    for (int row = rows.first; row <= rows.last; row++) {
#pragma unroll 1
        for (int column = columns.first; column <= columns.last; column++) {
            if (read_global<bool>(verdicts + row * pitch + column) == (guard.tiles == PROVEN_TILES))
                return true;
        }
    }
    return false;
}
