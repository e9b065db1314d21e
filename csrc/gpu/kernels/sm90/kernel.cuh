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

    if constexpr (Shape::IS_PREDICATED || Shape::RAGGED != RAGGED_NONE) ptx::griddepcontrol_wait();
    if (Shape::IS_PREDICATED && !predicate_holds(&arguments.predicate)) return;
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
        if (has_subtiles) store_subtiles(arguments, shared, consumer);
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
                                     Shape::COLUMNS,
                                     Shape::THREADS,
                                     Shape::BLOCKS,
                                     Shape::SUBTILE_BUFFERS,
                                     Shape::EPILOGUE,
                                     {Shape::store_parts(false), Shape::store_parts(true)},
                                     start_hopper_gemm<Shape>};
    return launch_on_hopper(KERNEL, *launch, stream);
}
