// The quick way out for a tile. A consumer's finished accumulators wait here, in spare registers,
// and go to its storer a subtile at a time, while the tensor cores work on the next tile.
#pragma once

#include "gpu/kernels/sm90/block.cuh"
#include "gpu/kernels/sm90/subtile.cuh"
#include "gpu/ptx/wgmma.cuh"

template <class Shape> class Outbox {
    static constexpr int CAPACITY = Shape::OUTBOX_SUBTILES;

    template <bool HALVES> struct Layout : Subtiles<Shape::N, HALVES> {
        static constexpr int WORDS = Shape::ACCUMULATORS / (HALVES ? 2 : 1);
        static constexpr int AT_ONCE = Layout::COUNT > CAPACITY ? Layout::COUNT - CAPACITY : 0;
    };

  public:
    // `first` is this warp's rows of the first subtile.
    __device__ Outbox(const Arguments &arguments, Stage first)
        : arguments(arguments), subtiles(first, SUBTILE_BYTES, Shape::SUBTILE_BUFFERS) {}

    // Takes over the accumulators, and sends at once what does not fit. It must be empty.
    __device__ void post(const uint32_t (&accumulators)[Shape::ACCUMULATORS]) {
        forget();
        if (arguments.word == Word::TWO_F16) {
            take<half2>(accumulators);
        } else if (arguments.word == Word::FLOAT) {
            take<float>(accumulators);
        } else if (arguments.word == Word::INTEGER) {
            take<uint32_t>(accumulators);
        } else {
            take<nv_bfloat162>(accumulators);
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
    StageCursor subtiles;
    uint32_t words[CAPACITY > 0 ? CAPACITY * SUBTILE_WORDS : 1];
    int waiting = 0;

    // Word number `i` of the result.
    template <class Packed> __device__ uint32_t pack(const uint32_t *accumulators, int i) const {
        const auto value = [&](int at) { return ptx::times(accumulators[at], arguments.alpha); };
        if constexpr (std::is_same_v<Packed, uint32_t>) {
            return accumulators[i];
        } else if constexpr (std::is_same_v<Packed, float>) {
            return __float_as_uint(value(i));
        } else {
            return rounded_pair<Packed>(value(2 * i), value(2 * i + 1));
        }
    }

    template <class Packed>
    __device__ void take(const uint32_t (&accumulators)[Shape::ACCUMULATORS]) {
        constexpr bool HALVES = std::is_class_v<Packed>;
        using Row = Layout<HALVES>;
#pragma unroll
        for (int subtile = 0; subtile < Row::AT_ONCE; subtile++) {
            uint32_t now[SUBTILE_WORDS];
#pragma unroll
            for (int i = 0; i < SUBTILE_WORDS; i++)
                now[i] = pack<Packed>(accumulators, Row::first_word(subtile) + i);
            send<HALVES>(now, subtiles.wait_until_empty());
        }
        constexpr int FIRST = CAPACITY > 0 ? Row::first_word(Row::AT_ONCE) : Row::WORDS;
#pragma unroll
        for (int i = FIRST; i < Row::WORDS; i++) words[i - FIRST] = pack<Packed>(accumulators, i);
        waiting = Row::COUNT - Row::AT_ONCE;
    }

    // Registers cannot be indexed at run time, so each subtile has its own few instructions.
    template <bool HALVES> __device__ void send_waiting() {
        using Row = Layout<HALVES>;
        const Stage buffer = subtiles.wait_until_empty();
#pragma unroll
        for (int subtile = Row::AT_ONCE; subtile < Row::COUNT; subtile++) {
            if (waiting != Row::COUNT - subtile) continue;
            send<HALVES>(&words[Row::first_word(subtile) - Row::first_word(Row::AT_ONCE)], buffer);
        }
    }

    template <bool HALVES>
    __device__ static void send(const uint32_t *subtile_words, const Stage &buffer) {
        const SubtileRows rows = {buffer.start};
        if constexpr (HALVES) {
            rows.write_pairs_of_halves(subtile_words);
        } else {
            rows.write_words(subtile_words);
        }
        __syncwarp();
        buffer.full().arrive_if(rows.lane == 0);
    }
};
