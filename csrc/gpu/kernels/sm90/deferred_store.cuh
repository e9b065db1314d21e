// The quick way out for a tile. A consumer's finished sums wait here, in spare registers, and go to
// its storer a chunk at a time, while the tensor cores work on the next tile.
#pragma once

#include "gpu/kernels/sm90/block.cuh"
#include "gpu/kernels/sm90/subtile.cuh"
#include "gpu/ptx/wgmma.cuh"

template <class Shape> class Outbox {
    static constexpr int CAPACITY = Shape::OUTBOX_CHUNKS;

    template <bool HALVES> struct Layout : Chunks<Shape::N, HALVES> {
        static constexpr int WORDS = Shape::SUMS / (HALVES ? 2 : 1);
        static constexpr int AT_ONCE = Layout::COUNT > CAPACITY ? Layout::COUNT - CAPACITY : 0;
    };

  public:
    // `first` is this warp's rows of the first chunk.
    __device__ Outbox(const Arguments &arguments, Stage first)
        : arguments(arguments), chunks(first, CHUNK_BYTES, Shape::CHUNK_BUFFERS) {}

    // Takes over the sums, and sends at once what does not fit. It must be empty.
    __device__ void post(const uint32_t (&sums)[Shape::SUMS]) {
        forget();
        if (arguments.word == Word::TWO_F16) {
            take<half2>(sums);
        } else if (arguments.word == Word::FLOAT) {
            take<float>(sums);
        } else if (arguments.word == Word::INTEGER) {
            take<uint32_t>(sums);
        } else {
            take<nv_bfloat162>(sums);
        }
    }

    // Tells the compiler that the registers of an empty outbox are free.
    __device__ void forget() {
#pragma unroll
        for (uint32_t &word : words) word = 0;
    }

    __device__ bool is_empty() const { return CAPACITY == 0 || waiting == 0; }

    __device__ void send_next() {
        if (holds_two(arguments.word)) {
            send_waiting<true>();
        } else {
            send_waiting<false>();
        }
        waiting--;
    }

  private:
    const Arguments &arguments;
    Ring chunks;
    uint32_t words[CAPACITY > 0 ? CAPACITY * CHUNK_WORDS : 1];
    int waiting = 0;

    // Word number `i` of the result.
    template <class Packed> __device__ uint32_t pack(const uint32_t *sums, int i) const {
        const auto value = [&](int at) { return ptx::times(sums[at], arguments.alpha); };
        if constexpr (std::is_same_v<Packed, uint32_t>) {
            return sums[i];
        } else if constexpr (std::is_same_v<Packed, float>) {
            return __float_as_uint(value(i));
        } else {
            return rounded_pair<Packed>(value(2 * i), value(2 * i + 1));
        }
    }

    template <class Packed> __device__ void take(const uint32_t (&sums)[Shape::SUMS]) {
        constexpr bool HALVES = std::is_class_v<Packed>;
        using Row = Layout<HALVES>;
#pragma unroll
        for (int chunk = 0; chunk < Row::AT_ONCE; chunk++) {
            uint32_t now[CHUNK_WORDS];
#pragma unroll
            for (int i = 0; i < CHUNK_WORDS; i++)
                now[i] = pack<Packed>(sums, Row::first_word(chunk) + i);
            send<HALVES>(now, chunks.wait_until_empty());
        }
        constexpr int FIRST = CAPACITY > 0 ? Row::first_word(Row::AT_ONCE) : Row::WORDS;
#pragma unroll
        for (int i = FIRST; i < Row::WORDS; i++) words[i - FIRST] = pack<Packed>(sums, i);
        waiting = Row::COUNT - Row::AT_ONCE;
    }

    // Registers cannot be indexed at run time, so each chunk has its own few instructions.
    template <bool HALVES> __device__ void send_waiting() {
        using Row = Layout<HALVES>;
        const Stage buffer = chunks.wait_until_empty();
#pragma unroll
        for (int chunk = Row::AT_ONCE; chunk < Row::COUNT; chunk++) {
            if (waiting != Row::COUNT - chunk) continue;
            send<HALVES>(&words[Row::first_word(chunk) - Row::first_word(Row::AT_ONCE)], buffer);
        }
    }

    template <bool HALVES>
    __device__ static void send(const uint32_t *chunk_words, const Stage &buffer) {
        const ChunkRows rows = {buffer.start};
        if constexpr (HALVES) {
            rows.write_pairs_of_halves(chunk_words);
        } else {
            rows.write_words(chunk_words);
        }
        __syncwarp();
        buffer.full().arrive_if(rows.lane == 0);
    }
};
