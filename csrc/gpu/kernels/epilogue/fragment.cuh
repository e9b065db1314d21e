// The linear epilogue for all the sums that a thread holds, straight from its registers. They are
// runs of neighbours along rows of the result.
#pragma once

#include "gpu/kernels/epilogue/strided.cuh"

struct Offset {
    int rows, columns;
};

// It is never negative, and an unsigned product takes fewer instructions.
__device__ __forceinline__ int64_t bytes_to(Offset offset, int64_t row_stride,
                                            int64_t column_stride) {
    return unsigned(offset.rows) * row_stride + unsigned(offset.columns) * column_stride;
}

// Where a thread's first run lies, and how far the result goes on from there.
struct FragmentPlace {
    const char *c; // still lacks `to_c`, since there may be none
    char *d;
    Offset left;
    bool has_aligned_runs;
    Offset to_c = {};

    __device__ FragmentPlace moved(const DeviceEpilogue &epilogue, Offset by, int bytes = 0) const {
        return {c + bytes,
                d + bytes + bytes_to(by, epilogue.d.row_stride, epilogue.d.column_stride),
                {left.rows - by.rows, left.columns - by.columns},
                has_aligned_runs,
                {to_c.rows + by.rows, to_c.columns + by.columns}};
    }

    __device__ const char *in_c(const DeviceEpilogue &epilogue) const {
        return c + bytes_to(to_c, epilogue.c.row_stride, epilogue.c.column_stride);
    }
};

// Whether one access can move each run of so many elements, in c and in d.
inline bool has_aligned_runs(const Launch &launch, int elements) {
    const auto suits = [&](const Matrices &array) {
        const int size = type_size(array.type);
        return array.column_stride == size &&
               is_aligned(array, array.row_stride, min(elements * size, GPU_ALIGNMENT));
    };
    const DeviceEpilogue &epilogue = launch.epilogue;
    return launch.shape.n % elements == 0 && suits(epilogue.d) &&
           (!epilogue.c.data || suits(epilogue.c));
}

// Whether the operands are both real or both complex, and alpha and beta real.
inline bool treats_parts_alike(const Launch &launch) {
    return part_bits(launch.a) == part_bits(launch.b) && launch.epilogue.alpha.imaginary == 0 &&
           launch.epilogue.beta.imaginary == 0;
}

// A run has LENGTH elements of PARTS numbers each, and offset_of(run) is its Offset from the first.
// Unless it CONVERTS, c and d have the sums' type.
template <int RUNS, int LENGTH, int PARTS, bool CONVERTS, class Offsets> struct FragmentInputs {
    static constexpr EpilogueClass CLASS = EPILOGUE_LINEAR;
    static constexpr int NUMBERS = LENGTH * PARTS; // of a run
    const DeviceEpilogue &epilogue;
    const FragmentPlace &place;
    const Offsets &offset_of;

    __device__ bool has_alpha() const { return epilogue.has_alpha; }

    template <class Number, class Action> __device__ void for_each_c(const Action &act) const {
        if (!epilogue.c.data) return;
        with_type<Number>(epilogue.c.type, [&](auto zero) {
            using Stored = decltype(zero);
            // So many are loaded before any is used. Few sums go with few registers.
            constexpr int FITTING = (RUNS * NUMBERS > 16 ? 256 : 64) / sizeof(Number) / NUMBERS;
            constexpr int AT_ONCE = RUNS < FITTING ? RUNS : FITTING;
#pragma unroll
            for (int first = 0; first < RUNS; first += AT_ONCE) {
                Stored addends[AT_ONCE * NUMBERS] = {};
                for_each_access<Stored, AT_ONCE>(place.in_c(epilogue), epilogue.c, first,
                                                 [&](auto unit, const char *at, int index) {
                                                     unit = read_global<decltype(unit)>(at);
#pragma unroll
                                                     for (const Stored value : unit.values)
                                                         addends[index++] = value;
                                                 });
#pragma unroll
                for (int i = 0; i < AT_ONCE * NUMBERS; i++)
                    act(first * NUMBERS + i, Number(addends[i]));
            }
        });
    }

    template <class Number> __device__ void store(const Number (&values)[RUNS * NUMBERS]) const {
        with_type<Number>(epilogue.d.type, [&](auto zero) {
            using Stored = decltype(zero);
            for_each_access<Stored, RUNS>(place.d, epilogue.d, 0,
                                          [&](auto unit, char *at, int index) {
#pragma unroll
                                              for (Stored &value : unit.values)
                                                  value = Stored(values[index++]);
                                              write_global(at, unit);
                                          });
        });
    }

    template <class Number, class Action>
    __device__ static void with_type(Type type, const Action &act) {
        if constexpr (CONVERTS) {
            with_stored_type<Number>(type, act);
        } else {
            act(Number());
        }
    }

    // Calls act(a Vector of its size, its address, the index of its first number in these runs).
    template <class Stored, int COUNT, class Pointer, class Action>
    __device__ void for_each_access(Pointer origin, const Matrices &array, int first,
                                    const Action &act) const {
        const auto in_units_of = [&](auto elements, int64_t column_stride) {
#pragma unroll
            for (int i = 0; i < COUNT * LENGTH; i += elements.value) {
                const Offset run = offset_of(first + i / LENGTH);
                const int column = run.columns + i % LENGTH;
                if (run.rows < place.left.rows && column < place.left.columns) {
                    act(Vector<Stored, elements.value * PARTS>{},
                        origin + bytes_to({run.rows, column}, array.row_stride, column_stride),
                        i * PARTS);
                }
            }
        };
        if (LENGTH > 1 && place.has_aligned_runs)
            return in_units_of(std::integral_constant<int, LENGTH>(), PARTS * sizeof(Stored));
        in_units_of(std::integral_constant<int, 1>(), array.column_stride);
    }
};

// The sums have the type of the epilogue, of c and of d. If they have PARTS, alpha and beta are
// real.
template <int LENGTH, int PARTS = 1, class Sum, int COUNT, class Offsets>
__device__ __forceinline__ void finish_fragment(Sum (&sums)[COUNT], const DeviceEpilogue &epilogue,
                                                const FragmentPlace &place,
                                                const Offsets &offset_of) {
    const FragmentInputs<COUNT / LENGTH / PARTS, LENGTH, PARTS, false, Offsets> inputs = {
        epilogue, place, offset_of};
    apply_epilogue(epilogue, sums, inputs);
    inputs.store(sums);
}
