// A stage of 4- or 8-byte numbers, for an operand with any strides. Each complex line is two real
// ones here.
//
// A Tile has a Layout, which may follow the operand's, and says where its numbers lie:
//   layout_for(runs_along_k, parts)
//   offset(layout, line, k)           in bytes
//   moved(layout, offset, lines, k)   that of a number so much further on, by constants
//   KEEPS_ORDER                       whether numbers that are neighbours along K stay so
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/portable/stage.cuh"
#include "gpu/kernels/vector.cuh"

// Threads copy units of one or more numbers. Each keeps its place along K, and its passes move
// across the lines. So the layout decides only where a thread starts, and the loop is the same for
// all.
template <class Tile, int THREADS> class StridedFetcher {
    using Number = typename Tile::Number;
    static constexpr int SIZE = sizeof(Number), NUMBERS = Tile::EXTENT * Tile::DEPTH;
    static_assert(NUMBERS * SIZE % (THREADS * CHUNK_BYTES) == 0);

    static constexpr __host__ __device__ int lines_in_pass(int unit_bytes) {
        return THREADS * unit_bytes / SIZE / Tile::DEPTH;
    }

  public:
    static constexpr bool TAKES_ANY_STRIDES = true;

    struct Plan {
        OperandLines lines;
        int64_t pass_stride;
        int unit_bytes, unit_lines;
        int run_bits;    // log2 of the neighbouring threads that go along K
        int across_bits; // and of the units that a pass has across the lines
        int unit_k;
        typename Tile::Layout layout;
    };

    static Plan make_plan(const Launch &launch, Role operand) {
        const OperandLines lines = lines_of(launch, operand);
        const int parts = 1 << lines.part_bits;
        const bool runs_along_k =
            lines.count == parts ||
            (lines.k_stride != 0 && magnitude(lines.k_stride) < magnitude(lines.stride));
        const int64_t fast = runs_along_k ? lines.k_stride : lines.stride,
                      slow = runs_along_k ? lines.stride : lines.k_stride;
        // A chunk may reach past the last line, whose sums nothing stores, but not past K.
        // Nor may it start wherever an expert's range does.
        const bool is_ragged = runs_along_k
                                   ? launch.offsets.axis == RAGGED_K
                                   : launch.offsets.axis == RAGGED_ROWS && operand == ROLE_A;
        const bool has_chunks =
            fast == parts * SIZE && (!runs_along_k || (Tile::KEEPS_ORDER && launch.k % 2 == 0)) &&
            !is_ragged && is_aligned(operand == ROLE_A ? launch.a : launch.b, slow, CHUNK_BYTES);
        Plan plan;
        plan.lines = lines;
        plan.unit_bytes = has_chunks ? CHUNK_BYTES : parts * SIZE;
        plan.unit_lines = runs_along_k ? parts : plan.unit_bytes / SIZE;
        plan.unit_k = plan.unit_bytes / SIZE / plan.unit_lines;
        plan.layout = Tile::layout_for(runs_along_k, parts);
        plan.run_bits = runs_along_k ? 3 : 0;
        plan.across_bits = __builtin_ctz(lines_in_pass(plan.unit_bytes) / plan.unit_lines);
        plan.pass_stride = lines_in_pass(plan.unit_bytes) / parts * lines.stride;
        return plan;
    }

    // `extent` and `depth` are how far the operand goes on from `origin`, the tile's first element.
    __device__ StridedFetcher(const Plan &plan, const char *origin, int extent, int depth)
        : plan(plan) {
        const int run = threadIdx.x >> plan.run_bits, in_run = threadIdx.x - (run << plan.run_bits);
        const int line = (run & ((1 << plan.across_bits) - 1)) * plan.unit_lines;
        const int k = ((run >> plan.across_bits << plan.run_bits) + in_run) * plan.unit_k;
        const OperandLines &lines = plan.lines;
        source = origin + (line >> lines.part_bits) * lines.stride + k * lines.k_stride;
        offset = ptx::held(Tile::offset(plan.layout, line, k));
        lines_left = ptx::held(extent - line);
        k_left = depth - k;
    }

    // How a warp reads the tile.
    struct View {
        const char *start;
        const typename Tile::Layout &layout;

        template <class T> __device__ T read(int line, int k, int more_lines, int more_k) const {
            return ::read<T>(
                start + Tile::moved(layout, Tile::offset(layout, line, k), more_lines, more_k));
        }
    };

    __device__ View view(const Tile &tile) const { return {tile.bytes, plan.layout}; }

    // If tiles keep the order, nearly all operands come in chunks. Those then take no branch, so
    // that the compiler can put them between the products.
    template <class Other>
    __device__ static void start_both(StridedFetcher &a, Tile &of_a,
                                      StridedFetcher<Other, THREADS> &b, Other &of_b,
                                      bool is_within_k) {
        if constexpr (Tile::KEEPS_ORDER) {
            if (!(a.has_chunks() & b.has_chunks())) {
                if (!a.has_chunks()) a.start_any_units(of_a);
                if (!b.has_chunks()) b.start_any_units(of_b);
            }
            a.start_chunks(of_a);
            b.start_chunks(of_b);
        } else if (is_within_k) {
            a.start_any_units(of_a);
            b.start_any_units(of_b);
        }
    }

    __device__ bool has_chunks() const { return plan.unit_bytes == CHUNK_BYTES; }

    __device__ void start_chunks(Tile &tile) {
        start_units<CHUNK_BYTES>(tile, plan.pass_stride, has_chunks());
    }

    __device__ void start_any_units(Tile &tile) {
        constexpr int DENSE = THREADS / Tile::DEPTH * SIZE; // which takes no arithmetic
        if (has_chunks()) return start_chunks(tile);
        if (SIZE == 4 && plan.unit_bytes == 8) return start_units<8>(tile, plan.pass_stride);
        if (SIZE == 4 && plan.pass_stride == DENSE) return start_units<SIZE>(tile, DENSE);
        start_units<SIZE>(tile, plan.pass_stride);
    }

    // Moves on to the next step.
    __device__ void finish(Tile &tile) {
        if constexpr (!HAS_CP_ASYNC) {
            if (plan.unit_bytes == CHUNK_BYTES) land_units<CHUNK_BYTES>(tile);
            if (plan.unit_bytes == SIZE) land_units<SIZE>(tile);
            if (SIZE == 4 && plan.unit_bytes == 8) land_units<8>(tile);
        }
        source += Tile::DEPTH * plan.lines.k_stride;
        k_left -= Tile::DEPTH;
    }

  private:
    const Plan &plan;
    const char *source;
    int offset, lines_left, k_left;
    Number in_flight[HAS_CP_ASYNC ? 1 : NUMBERS / THREADS]; // on Turing, in registers

    template <int BYTES> __device__ char *target(Tile &tile, int pass) const {
        return tile.bytes + Tile::moved(plan.layout, offset, pass * lines_in_pass(BYTES), 0);
    }

    template <int BYTES>
    __device__ void start_units(Tile &tile, int64_t pass_stride, bool applies = true) {
        constexpr int EACH = BYTES / SIZE, PASSES = NUMBERS / THREADS / EACH;
        const int lines = k_left > 0 ? lines_left : 0;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const char *from = source + pass * pass_stride;
            const bool exists = pass * lines_in_pass(BYTES) < lines;
            if constexpr (HAS_CP_ASYNC) {
                ptx::cp_async_unit<BYTES>(target<BYTES>(tile, pass), from, exists, applies);
            } else if (applies) {
                using Unit = Vector<Number, EACH>;
                const Unit unit = exists ? read_global<Unit>(from) : Unit{};
#pragma unroll
                for (int i = 0; i < EACH; i++) in_flight[pass * EACH + i] = unit.values[i];
            }
        }
    }

    template <int BYTES> __device__ void land_units(Tile &tile) const {
        constexpr int EACH = BYTES / SIZE;
#pragma unroll
        for (int i = 0; i < NUMBERS / THREADS; i++)
            write(target<BYTES>(tile, i / EACH) + i % EACH * SIZE, in_flight[i]);
    }
};
