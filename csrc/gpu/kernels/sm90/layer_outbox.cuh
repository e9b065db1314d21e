// The outbox for a layer's tile. An activation takes a third as long as the accumulators of a short
// K, so it must run while the tensor cores work on the next tile. Values therefore wait here
// unrounded, and are activated and sent in pieces of 32 columns.
#pragma once

#include "gpu/kernels/epilogue/layer.cuh"
#include "gpu/kernels/sm90/block.cuh"
#include "gpu/kernels/sm90/subtile.cuh"
#include "gpu/ptx/wgmma.cuh"

template <class Shape> class LayerOutbox {
    static constexpr int PIECES = Shape::N / WARP, HELD = Shape::HELD_PIECES;
    using Piece = Vector<float, SUBTILE_WORDS>;

  public:
    // `first` is this warp's rows of the first subtile.
    __device__ LayerOutbox(const Arguments &arguments, Stage first)
        : arguments(arguments), subtiles(first, SUBTILE_BYTES, Shape::SUBTILE_BUFFERS) {}

    // Takes over the values, and sends at once what does not fit. It must be empty. It takes even
    // those that it is not to send, so that the compiler sees an empty outbox's registers as free.
    __device__ void post(const uint32_t (&values)[Shape::ACCUMULATORS], bool sends) {
        next = sends ? 0 : PIECES;
        if constexpr (HELD < PIECES) {
#pragma unroll 1
            for (; next < PIECES - HELD; next++) send(pick<PIECES - HELD>(values, next));
        }
#pragma unroll
        for (int i = 0; i < HELD * SUBTILE_WORDS; i++)
            words[i] = values[(PIECES - HELD) * SUBTILE_WORDS + i];
    }

    __device__ bool is_empty() const { return next == PIECES; }

    __device__ void send_next() {
        send(pick<HELD>(words, next - (PIECES - HELD)));
        next++;
    }

  private:
    const Arguments &arguments;
    StageCursor subtiles;
    uint32_t words[HELD * SUBTILE_WORDS] = {};
    int next = PIECES;

    // Registers cannot be indexed at run time, so each piece has its own few instructions. They are
    // found by halving, as the compiler would run all of a flat list under predicates.
    template <int COUNT> __device__ static Piece pick(const uint32_t *from, int index) {
        constexpr int HALF = COUNT / 2;
        if constexpr (HALF > 0) {
            if (index < HALF) return pick<HALF>(from, index);
            return pick<COUNT - HALF>(from + HALF * SUBTILE_WORDS, index - HALF);
        } else {
            Piece piece;
#pragma unroll
            for (int i = 0; i < SUBTILE_WORDS; i++) piece.values[i] = ptx::copied(from[i]);
            return piece;
        }
    }

    template <class Pair>
    __device__ void write_half_of_subtile(const SubtileRows &rows, const Piece &piece) const {
        uint32_t pairs[SUBTILE_WORDS / 2];
#pragma unroll
        for (int i = 0; i < SUBTILE_WORDS / 2; i++)
            pairs[i] = rounded_pair<Pair>(piece.values[2 * i], piece.values[2 * i + 1]);
        rows.write_pairs_of_halves(pairs, SUBTILE_WORDS / 2, unsigned(next) % 2 * (LINE_BYTES / 2));
    }

    __device__ void send(Piece piece) {
        activate(arguments.epilogue.layer.activation, piece);
        StageCursor following = subtiles;
        const Stage buffer = following.wait_until_empty();
        const SubtileRows rows = {buffer.start};
        if (arguments.word == Word::TWO_F16) {
            write_half_of_subtile<half2>(rows, piece);
        } else if (arguments.word == Word::TWO_BF16) {
            write_half_of_subtile<nv_bfloat162>(rows, piece);
        } else {
            rows.write_words(reinterpret_cast<const uint32_t *>(piece.values));
        }
        if (holds_two(arguments.word) && next % 2 == 0) return;
        __syncwarp();
        buffer.full().arrive_if(rows.lane == 0);
        subtiles = following;
    }
};
