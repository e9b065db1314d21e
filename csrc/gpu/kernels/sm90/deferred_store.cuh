// The overlapped way out. A consumer's finished tile waits here, in spare registers, and is rounded
// and handed to its storer a part at a time, while the tensor cores work on the next tile. An
// activation takes a third as long as the sums of a short K, so it too runs here where it can.
#pragma once

#include "gpu/kernels/epilogue/apply.cuh"
#include "gpu/kernels/sm90/block.cuh"
#include "gpu/kernels/sm90/subtile.cuh"
#include "gpu/kernels/with_constant.cuh"
#include "gpu/ptx/wgmma.cuh"

template <class Shape> class DeferredStore {
    static constexpr int FIRST_HELD = Shape::ACCUMULATORS - Shape::HELD;

  public:
    // `first` is this warp's rows of the first buffer.
    __device__ __forceinline__ DeferredStore(const Arguments &arguments, Stage first)
        : arguments(arguments), buffers(first, SUBTILE_BYTES, Shape::SUBTILE_BUFFERS) {}

    // Takes over a tile, and sends at once what does not fit. It must be empty. It takes even one
    // that it is not to send, so that the compiler sees an empty store's registers as free.
    __device__ __forceinline__ void defer(const uint32_t (&values)[Shape::ACCUMULATORS],
                                          bool sends) {
        constexpr StoreParts WHOLE = Shape::store_parts(false), HALVES = Shape::store_parts(true);
        constexpr int COUNTS[] = {WHOLE.count(), HALVES.count()},
                      HELD[] = {WHOLE.count_held(), HALVES.count_held()};
        const bool halves = holds_two(arguments.word);
        waiting = !sends ? 0 : halves ? COUNTS[1] : COUNTS[0];
        if constexpr (FIRST_HELD > 0) {
#pragma unroll 1
            while (waiting > (halves ? HELD[1] : HELD[0])) send_next<false>(values);
        }
#pragma unroll
        for (int i = 0; i < Shape::HELD; i++) held[i] = values[FIRST_HELD + i];
    }

    __device__ __forceinline__ bool is_empty() const { return Shape::HELD == 0 || waiting == 0; }

    __device__ __forceinline__ void send_next() { send_next<true>(held); }

  private:
    const Arguments &arguments;
    StageCursor buffers;
    uint32_t held[Shape::HELD > 0 ? Shape::HELD : 1] = {};
    int waiting = 0; // parts

    // Calls `act` with an element of the result's word: a pair of halves, or a whole.
    template <class Action> __device__ __forceinline__ void with_word(const Action &act) const {
        if (arguments.word == Word::TWO_F16) return act(half2());
        if (arguments.word == Word::TWO_BF16) return act(nv_bfloat162());
        act(uint32_t());
    }

    // Calls `act` with the first value of the next part.
    template <bool HALVES, bool IS_HELD, class Action>
    __device__ __forceinline__ void with_next_part(const uint32_t *values,
                                                   const Action &act) const {
        constexpr int COUNT = Shape::store_parts(HALVES).count(),
                      HELD = Shape::store_parts(HALVES).count_held();
        with_constant<IS_HELD ? 1 : HELD + 1, IS_HELD ? HELD : COUNT>(waiting, [&](auto left) {
            constexpr int START = Shape::store_parts(HALVES).start(COUNT - decltype(left)::value);
            act(values + (IS_HELD ? START - FIRST_HELD : START));
        });
    }

    template <class Packed>
    __device__ __forceinline__ static void write(const SubtileRows &rows, const uint32_t *values,
                                                 unsigned first_group) {
        constexpr bool HALVES = std::is_class_v<Packed>;
        constexpr int IN_GROUP = HALVES ? 8 : 4,
                      GROUPS = (Shape::PAIRS ? SUBTILE_WORDS : Shape::store_parts(HALVES).length) /
                               IN_GROUP;
#pragma unroll
        for (int group = 0; group < GROUPS; group++, values += IN_GROUP) {
            if constexpr (HALVES) {
                uint32_t pairs[4];
#pragma unroll
                for (int i = 0; i < 4; i++)
                    pairs[i] = ptx::cvt_pair<Packed>(values[2 * i], values[2 * i + 1]);
                rows.write_halves(first_group + group, pairs);
            } else {
                rows.write_words(group, values);
            }
        }
    }

    __device__ __forceinline__ static void hand_over(const Stage &buffer) {
        __syncwarp();
        buffer.full().arrive_if(ptx::read_lane() == 0);
    }

    template <bool IS_HELD> __device__ __forceinline__ void send_next(const uint32_t *values) {
        if constexpr (Shape::PAIRS) {
            gate_and_send<IS_HELD>(values);
        } else if constexpr (Shape::EPILOGUE == EPILOGUE_FULL) {
            activate_and_send<IS_HELD>(values);
        } else {
            // Where writing is the limit, a buffer should be filled as soon as it is free.
            StageCursor following = buffers;
            Stage buffer;
            with_word([&](const auto &word) {
                using Packed = std::decay_t<decltype(word)>;
                with_next_part<std::is_class_v<Packed>, IS_HELD>(values, [&](const uint32_t *from) {
                    buffer = following.wait_until_empty();
                    write<Packed>({buffer.start}, from, 0);
                });
            });
            waiting--;
            hand_over(buffer);
            buffers = following;
        }
    }

    // A part of halves fills only half a buffer, and the next part finds the same buffers again.
    template <bool IS_HELD>
    __device__ __forceinline__ void activate_and_send(const uint32_t *values) {
        float part[SUBTILE_WORDS];
        with_next_part<false, IS_HELD>(values, [&](const uint32_t *from) {
#pragma unroll
            for (int i = 0; i < SUBTILE_WORDS; i++) part[i] = ptx::copied(from[i]);
        });
        StageCursor following = buffers;
        const unsigned half = unsigned(waiting) % 2;
        const bool fills_buffer = half == 1 || !holds_two(arguments.word);
#pragma unroll 1
        for (int left = 1 + arguments.sends_preactivation; left > 0; left--) {
            if (left == 1) activate(arguments.deferred_activation, part);
            const Stage buffer = following.wait_until_empty();
            with_word([&](const auto &word) {
                write<std::decay_t<decltype(word)>>(
                    {buffer.start}, reinterpret_cast<const uint32_t *>(part), 2 * half);
            });
            if (fills_buffer) hand_over(buffer);
        }
        waiting--;
        if (fills_buffer) buffers = following;
    }

    // A part has a run of the weight's values, and then one of the gate's. With only two buffers,
    // a subtile of each preactivation must leave whole before that of the result is begun.
    template <bool IS_HELD> __device__ __forceinline__ void gate_and_send(const uint32_t *values) {
        constexpr int RUNS = Shape::ACCUMULATORS / SUBTILE_WORDS,
                      FIRST = IS_HELD ? FIRST_HELD / SUBTILE_WORDS : 0;
        float run[SUBTILE_WORDS];
        const auto with_run = [&](int number, const auto &act) {
            with_constant<FIRST, RUNS - 1>(number, [&](auto known) {
#pragma unroll
                for (int i = 0; i < SUBTILE_WORDS; i++)
                    act(run[i], values[(known.value - FIRST) * SUBTILE_WORDS + i]);
            });
        };
        const auto take = [](float &to, uint32_t from) { to = ptx::copied(from); };
        const int own = RUNS - 2 * waiting;
        const unsigned halves = holds_two(arguments.word), half = unsigned(waiting) & halves;
#pragma unroll 1
        for (int left = arguments.sends_preactivation && half == 0 ? 2 << halves : 0, sent = 0;
             sent < left; sent++) {
            with_run(own + 2 * (sent & halves) + (sent >> halves), take);
            send_run(run, sent & halves);
        }
        with_run(own + 1, take);
        activate(arguments.deferred_activation, run);
        with_run(own, [](float &gate, uint32_t x) { gate = gated(gate, __uint_as_float(x)); });
        send_run(run, half);
        waiting--;
    }

    __device__ __forceinline__ void send_run(const float (&run)[SUBTILE_WORDS], unsigned half) {
        StageCursor following = buffers;
        const Stage buffer = following.wait_until_empty();
        with_word([&](const auto &word) {
            write<std::decay_t<decltype(word)>>({buffer.start},
                                                reinterpret_cast<const uint32_t *>(run), 2 * half);
        });
        if (half == 0 && holds_two(arguments.word)) return;
        hand_over(buffer);
        buffers = following;
    }
};
