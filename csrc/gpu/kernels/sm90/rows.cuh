// Which instantiations of the Hopper kernel there are, and their rows of the kernel table.
#pragma once

#include "gpu/kernels/sm90/kernel.cuh"

struct HopperTypes {
    TypeSet operands;
    Type sum;
    int element_bytes;
};

// Each instantiation adds seconds to the build, so only a few tiles have the full epilogue. The
// widest have no registers to activate one tile during the next, and to do it in between is slower.
template <class Shape> constexpr Launcher *launcher_of_full_epilogue() {
    constexpr bool HAS_FULL =
        Shape::MAINLOOP == Mainloop::OF_COMPONENTS
            ? Shape::N == 128
            : !Shape::IS_PREDICATED && (Shape::N == 192 || Shape::N == 128 ||
                                        (Shape::M == 64 && (Shape::N == 64 || Shape::N == 32)));
    if constexpr (HAS_FULL) {
        return launch_hopper_gemm<HopperShape<Shape::M, Shape::N, Shape::MAINLOOP, EPILOGUE_FULL>>;
    } else {
        return nullptr;
    }
}

// The kernels that only a tile or two have. Each is compiled in a file of its own kind.
template <class Shape> constexpr Launcher *VARIANT = nullptr;

#define DECLARE_VARIANT(...)                                                                       \
    extern template Launcher launch_hopper_gemm<HopperShape<__VA_ARGS__>>;                         \
    template <>                                                                                    \
    inline constexpr Launcher *VARIANT<HopperShape<__VA_ARGS__>> =                                 \
        launch_hopper_gemm<HopperShape<__VA_ARGS__>>;
#define DEFINE_VARIANT(...) template Launcher launch_hopper_gemm<HopperShape<__VA_ARGS__>>;

// A search that is worth a GPU has many points.
#define REDUCING_VARIANTS(EACH) EACH(128, POINTS_PER_ERROR, Mainloop::PLAIN, EPILOGUE_REDUCING)

#define PAIRING_VARIANTS(EACH)                                                                     \
    EACH(128, 256, Mainloop::PLAIN, EPILOGUE_PAIRING)                                              \
    EACH(128, 128, Mainloop::PLAIN, EPILOGUE_PAIRING)                                              \
    EACH(64, 128, Mainloop::PLAIN, EPILOGUE_PAIRING)                                               \
    EACH(128, 256, Mainloop::PLAIN, EPILOGUE_PAIRING, RAGGED_ROWS)                                 \
    EACH(64, 128, Mainloop::PLAIN, EPILOGUE_PAIRING, RAGGED_ROWS)

#define GROUPED_VARIANTS(EACH)                                                                     \
    EACH(128, 256, Mainloop::PLAIN, EPILOGUE_LINEAR, RAGGED_ROWS)                                  \
    EACH(128, 128, Mainloop::PLAIN, EPILOGUE_LINEAR, RAGGED_ROWS)                                  \
    EACH(128, 128, Mainloop::PLAIN, EPILOGUE_FULL, RAGGED_ROWS)                                    \
    EACH(64, 128, Mainloop::PLAIN, EPILOGUE_LINEAR, RAGGED_ROWS)                                   \
    EACH(64, 128, Mainloop::PLAIN, EPILOGUE_FULL, RAGGED_ROWS)                                     \
    EACH(128, 128, Mainloop::IN_RUNS, EPILOGUE_LINEAR, RAGGED_K)

// Their sums are floats, so the full epilogue can serve as the linear one too.
#define OTHER_GROUPED_VARIANTS(EACH)                                                               \
    EACH(128, 128, Mainloop::PROMOTED, EPILOGUE_FULL, RAGGED_ROWS)                                 \
    EACH(128, 128, Mainloop::BLOCK_SCALED, EPILOGUE_FULL, RAGGED_ROWS)                             \
    EACH(128, 128, Mainloop::OF_COMPONENTS, EPILOGUE_FULL, RAGGED_ROWS)                            \
    EACH(64, 64, Mainloop::IN_HALF, EPILOGUE_FULL, RAGGED_ROWS)

REDUCING_VARIANTS(DECLARE_VARIANT)
PAIRING_VARIANTS(DECLARE_VARIANT)
GROUPED_VARIANTS(DECLARE_VARIANT)
OTHER_GROUPED_VARIANTS(DECLARE_VARIANT)

// A search's rows and sketches have 16 bits at most, and a weight of bytes has scales.
template <class Shape> constexpr void add_variants(Kernel &row, int element_bytes) {
    constexpr int M = Shape::M, N = Shape::N;
    constexpr Mainloop MAINLOOP = Shape::MAINLOOP;
    Launcher **dense = row.gpu.launch[RAGGED_NONE], **grouped = row.gpu.launch[RAGGED_ROWS];
    grouped[EPILOGUE_FULL] = VARIANT<HopperShape<M, N, MAINLOOP, EPILOGUE_FULL, RAGGED_ROWS>>;
    grouped[EPILOGUE_LINEAR] =
        MAINLOOP == Mainloop::PLAIN
            ? VARIANT<HopperShape<M, N, MAINLOOP, EPILOGUE_LINEAR, RAGGED_ROWS>>
            : grouped[EPILOGUE_FULL];
    if (element_bytes <= 2)
        dense[EPILOGUE_REDUCING] = VARIANT<HopperShape<M, N, MAINLOOP, EPILOGUE_REDUCING>>;
    if (element_bytes == 1) return;
    dense[EPILOGUE_PAIRING] = VARIANT<HopperShape<M, N, MAINLOOP, EPILOGUE_PAIRING>>;
    grouped[EPILOGUE_PAIRING] = VARIANT<HopperShape<M, N, MAINLOOP, EPILOGUE_PAIRING, RAGGED_ROWS>>;
    if (element_bytes == 2 && MAINLOOP == Mainloop::PLAIN)
        row.gpu.launch[RAGGED_K][EPILOGUE_LINEAR] =
            VARIANT<HopperShape<M, N, Mainloop::IN_RUNS, EPILOGUE_LINEAR, RAGGED_K>>;
}

template <class Shape> constexpr Kernel hopper_row(const char *name, HopperTypes types) {
    const unsigned majors = types.element_bytes == 2 ? K_MAJOR | MN_MAJOR : K_MAJOR;
    Kernel row = {name,
                  BACKEND_WGMMA,
                  &DIRECT,
                  types.operands,
                  TYPE_NONE,
                  types.sum,
                  Shape::PARTIAL_SUMS > 0,
                  Shape::M,
                  Shape::N,
                  LINE_BYTES / types.element_bytes,
                  4096.0F / types.element_bytes,
                  {&SM90_ARCHITECTURE,
                   90,
                   shared_bytes_of_each(1),
                   Shape::BLOCKS,
                   1,
                   majors,
                   {{launch_hopper_gemm<Shape>, launcher_of_full_epilogue<Shape>()}},
                   Shape::THREADS,
                   0,
                   0},
                  {}};
    add_variants<Shape>(row, types.element_bytes);
    return row;
}

// One kernel is a row of the table for each family of types.
#define HOPPER_ROWS(M, N)                                                                          \
    hopper_row<HopperShape<(M), (N)>>("wgmma_f16_" #M "x" #N, {TYPE_BIT(TYPE_F16), TYPE_F32, 2}),  \
        hopper_row<HopperShape<(M), (N)>>("wgmma_bf16_" #M "x" #N,                                 \
                                          {TYPE_BIT(TYPE_BF16), TYPE_F32, 2}),                     \
        hopper_row<HopperShape<(M), (N)>>("wgmma_tf32_" #M "x" #N,                                 \
                                          {TYPE_BIT(TYPE_TF32), TYPE_F32, 4}),                     \
        hopper_row<HopperShape<(M), (N)>>("wgmma_i8_" #M "x" #N,                                   \
                                          {TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8), TYPE_I32, 1})

#define HOPPER_FP8_ROW(M, N)                                                                       \
    hopper_row<HopperShape<(M), (N), Mainloop::PROMOTED>>(                                         \
        "wgmma_fp8_" #M "x" #N, {TYPE_BIT(TYPE_E4M3) | TYPE_BIT(TYPE_E5M2), TYPE_F32, 1})

#define HOPPER_SUM16_ROW(M, N)                                                                     \
    hopper_row<HopperShape<(M), (N), Mainloop::IN_HALF>>("wgmma_f16_sum16_" #M "x" #N,             \
                                                         {TYPE_BIT(TYPE_F16), TYPE_F16, 2})
