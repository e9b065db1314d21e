// One operand's part of a pipeline stage: its layout in shared memory, and how it gets there.
#pragma once

#include "gpu/kernels/grid.cuh"
#include "gpu/ptx/cp_async.cuh"

constexpr int CHUNK_BYTES = GPU_ALIGNMENT;

// EXTENT x DEPTH elements, where the extent is along M or N. Lines run along the operand's own
// contiguous axis, and each is padded so that those which a warp reads together cover all the
// banks: eight lines of one chunk.
template <class Element, int EXTENT, int DEPTH, Major MAJOR> struct SharedTile {
    static constexpr bool IS_K_MAJOR = MAJOR == K_MAJOR;
    static constexpr int ELEMENT_BYTES = sizeof(Element);
    static constexpr int LINES = IS_K_MAJOR ? EXTENT : DEPTH;
    static constexpr int LINE_BYTES = (IS_K_MAJOR ? DEPTH : EXTENT) * ELEMENT_BYTES;
    static constexpr int PITCH_BYTES = LINE_BYTES + CHUNK_BYTES;
    static constexpr int PITCH = PITCH_BYTES / ELEMENT_BYTES;

    alignas(2 * CHUNK_BYTES) Element lines[LINES][PITCH];

    __device__ const Element *at(int index, int k) const {
        return IS_K_MAJOR ? &lines[index][k] : &lines[k][index];
    }
};

// A thread's share of moving an operand into tiles, one step of K after another. What lies outside
// the operand arrives as zeros, so any M, N and K will do.
// The operand's lines must be contiguous, and aligned.
template <class Tile, int THREADS> class TileFetcher {
    static constexpr int CHUNKS_PER_LINE = Tile::LINE_BYTES / CHUNK_BYTES;
    static constexpr int LINES_PER_PASS = THREADS / CHUNKS_PER_LINE;
    static constexpr int PASSES = Tile::LINES / LINES_PER_PASS;
    static_assert(PASSES * THREADS == Tile::LINES * CHUNKS_PER_LINE);

  public:
    static constexpr bool TAKES_ANY_STRIDES = false;

    // What the launcher works out.
    struct Plan {
        int64_t pitch;
    };

    static Plan make_plan(const Launch &launch, Role operand) {
        const OperandLines lines = lines_of(launch, operand);
        return {Tile::IS_K_MAJOR ? lines.stride : lines.k_stride};
    }

    // `extent` and `depth` are how far the operand goes on from `origin`, the tile's first element.
    __device__ TileFetcher(const Plan &plan, const char *origin, int extent, int depth)
        : source(origin + first_line() * plan.pitch + first_byte()), pitch(plan.pitch),
          lines_left((Tile::IS_K_MAJOR ? extent : depth) - first_line()),
          bytes_left((Tile::IS_K_MAJOR ? depth : extent) * Tile::ELEMENT_BYTES - first_byte()) {}

    __device__ static const Tile &view(Tile &tile) { return tile; }

    // Starts one of `parts` equal parts of this step.
    __device__ void start(Tile &tile, int part, int parts) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            if (pass * parts / PASSES != part) continue;
            const int line = pass * LINES_PER_PASS;
            const int bytes = line < lines_left ? max(0, min(bytes_left, CHUNK_BYTES)) : 0;
            if constexpr (HAS_CP_ASYNC) {
                ptx::cp_async(chunk(tile, pass), source + line * pitch, bytes);
            } else {
                in_flight[pass] = read_chunk(source + line * pitch, bytes);
            }
        }
    }

    // Follows the last part, and moves on to the next step.
    __device__ void finish(Tile &tile) {
        if constexpr (!HAS_CP_ASYNC) {
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++) *chunk(tile, pass) = in_flight[pass];
        }
        if constexpr (Tile::IS_K_MAJOR) {
            source += Tile::LINE_BYTES;
            bytes_left -= Tile::LINE_BYTES;
        } else {
            source += Tile::LINES * pitch;
            lines_left -= Tile::LINES;
        }
    }

  private:
    const char *source;
    int64_t pitch;
    int lines_left, bytes_left;
    uint4 in_flight[HAS_CP_ASYNC ? 1 : PASSES]; // on Turing, copies go through registers

    __device__ static int first_line() { return threadIdx.x / CHUNKS_PER_LINE; }
    __device__ static int first_byte() { return threadIdx.x % CHUNKS_PER_LINE * CHUNK_BYTES; }

    __device__ static uint4 *chunk(Tile &tile, int pass) {
        auto *line = reinterpret_cast<char *>(tile.lines[first_line() + pass * LINES_PER_PASS]);
        return reinterpret_cast<uint4 *>(line + first_byte());
    }

    __device__ static uint4 read_chunk(const char *from, int bytes) {
        if (bytes == CHUNK_BYTES) return __ldg(reinterpret_cast<const uint4 *>(from));
        uint4 chunk = {};
#pragma unroll 1
        for (int i = bytes - 1; i >= 0; i--) { // shifts each byte in from the low end
            chunk = {chunk.x << 8 | static_cast<uint8_t>(from[i]),
                     __funnelshift_l(chunk.x, chunk.y, 8), __funnelshift_l(chunk.y, chunk.z, 8),
                     __funnelshift_l(chunk.z, chunk.w, 8)};
        }
        return chunk;
    }
};
