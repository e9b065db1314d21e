// The wgmma back end. A block stays on its multiprocessor and walks through many tiles. Its warps
// have three jobs:
//   producers    one for each operand, keep the stages full through TMA
//   consumers    one or two warpgroups, multiply them, and pass on a tile while they sum the next
//   storers      one for each consumer, send the results off through TMA
#pragma once

#include "gpu/kernels/sm90/consumer.cuh"
#include "gpu/kernels/sm90/producer.cuh"
#include "gpu/kernels/sm90/storer.cuh"

template <class Shape>
__global__ void __launch_bounds__(Shape::THREADS, Shape::BLOCKS)
    hopper_gemm(const __grid_constant__ Arguments arguments) {
    constexpr unsigned FIRST_PRODUCER = 4 * Shape::CONSUMERS,
                       FIRST_STORER = FIRST_PRODUCER + PRODUCER_WARPS;
    extern __shared__ __align__(1024) char memory[];
    const SharedPlan<Shape> shared(arguments, memory);
    const unsigned warp = ptx::uniform(threadIdx.x / WARP);

    if constexpr (Shape::IS_PREDICATED) {
        ptx::griddepcontrol_wait();
        if (!predicate_holds(&arguments.predicate)) return;
    }
    if (warp < FIRST_PRODUCER) {
        shared.initialize(warp);
        ptx::setmaxnreg_inc<Shape::CONSUMER_REGISTERS>();
        Consumer<Shape>(arguments, shared, warp).run();
    } else {
        ptx::setmaxnreg_dec<Shape::OTHER_REGISTERS>();
        if (warp < FIRST_STORER)
            return Producer<Shape>(arguments, shared, warp - FIRST_PRODUCER).run();
        shared.wait_until_initialized();
        if (arguments.schedule.cluster.k > 1)
            ptx::cluster_barrier_relaxed(); // gather_accumulators waits for every thread
        const unsigned consumer = warp - FIRST_STORER;
        const bool has_subtiles = consumer < Shape::CONSUMERS && arguments.word != Word::NONE &&
                                  stores_rows_of(consumer, arguments.schedule);
        if (has_subtiles && ptx::elect_sync()) store_subtiles(arguments, shared, consumer);
    }
}

template <class Shape>
Status start_hopper_gemm(const Geometry &geometry, void *stream, const Arguments &arguments) {
    if constexpr (Shape::MAY_BE_GUARDED) {
        constexpr auto LIST_UNITS = list_units<Shape::M, Shape::N>;
        const Guard &guard = arguments.predicate.guard;
        if (guard.tiles != EVERY_TILE)
            TRY(launch_kernel<LIST_UNITS>({1, LISTING_THREADS, 0, 1, true}, stream,
                                          arguments.schedule, guard, arguments.filter));
    }
    return launch_kernel<hopper_gemm<Shape>>(geometry, stream, arguments);
}

template <class Shape> Status launch_hopper_gemm(const Launch *launch, void *stream) {
    constexpr HopperKernel KERNEL = {Shape::M,
                                     Shape::N,
                                     Shape::THREADS,
                                     Shape::BLOCKS,
                                     Shape::SUBTILE_BUFFERS,
                                     Shape::EPILOGUE,
                                     {Shape::store_parts(false), Shape::store_parts(true)},
                                     start_hopper_gemm<Shape>};
    return launch_on_hopper(KERNEL, *launch, stream);
}

Launcher launch_reducing_gemm;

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

// Only the widest tile has bins, since a search that is worth a GPU has many points. Its rows and
// sketches have 16 bits at most.
template <class Shape> constexpr Launcher *launcher_of_reducing_epilogue(HopperTypes types) {
    const bool has_bins = Shape::MAINLOOP == Mainloop::PLAIN && Shape::N == POINTS_PER_ERROR;
    return has_bins && types.element_bytes <= 2 ? launch_reducing_gemm : nullptr;
}

template <class Shape> constexpr Kernel hopper_row(const char *name, HopperTypes types) {
    const unsigned majors = types.element_bytes == 2 ? K_MAJOR | MN_MAJOR : K_MAJOR;
    return {name,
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
             {launch_hopper_gemm<Shape>, launcher_of_full_epilogue<Shape>(),
              launcher_of_reducing_epilogue<Shape>(types)},
             Shape::THREADS,
             0,
             0},
            {}};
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
