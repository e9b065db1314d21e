#include "gpu/kernels/sm90/stages.cuh"
#include "gpu/kernels/sm90/tensor_map.cuh"
#include "gpu/kernels/sm90/weight_arguments.cuh"
#include <cstdlib>

static int knob(const char *name, int value) {
    const char *t = getenv(name);
    return t ? atoi(t) : value;
}

namespace {

// Only the lines that exist are loaded. The rest of a tile is other data, whose sums are not
// stored.
Status describe_loads(WeightArguments &arguments, const Launch &launch, int rows) {
    const Matrices &x = launch.a, &weight = launch.b;
    const ResultShape &shape = launch.shape;
    const Type type = launch.groups.format.type;
    const int of_x = min(shape.m, rows), of_weight = min(shape.n, WEIGHT_OUTPUTS);
    arguments.row_bytes = stored_bytes(type, WEIGHT_STEP);
    arguments.stage_bytes = WEIGHT_OUTPUTS * arguments.row_bytes + rows * 2 * LINE_BYTES;
    arguments.loaded_bytes = of_weight * arguments.row_bytes + of_x * 2 * LINE_BYTES;
    find_last_batch(arguments.last_batch, x, shape);
    TRY(make_tensor_map(arguments.weight_map,
                        {weight, stored_bytes(type, launch.k), shape.n, weight.column_stride},
                        {1, 1, 1}, of_weight, false, arguments.row_bytes));
    return make_tensor_map(arguments.x_map, {x, launch.k, shape.m, x.row_stride}, shape.batch,
                           of_x);
}

} // namespace

Status describe_weight_only(WeightArguments &arguments, Geometry &geometry, const Launch &launch,
                            int rows, int blocks_per_multiprocessor) {
    TRY(describe_loads(arguments, launch, rows));
    arguments.groups = GroupPlan::of(launch);
    arguments.store = TransposedStore::of(launch);
    Schedule &schedule = arguments.schedule;
    schedule = make_schedule(launch, {rows, rows}, {WEIGHT_OUTPUTS, WEIGHT_OUTPUTS}, WEIGHT_STEP);
    // Blocks along K add up their sums in the stages, which cannot go on filling.
    const int splits = launch.cluster.k;
    const int64_t room = launch.multiprocessors * blocks_per_multiprocessor;
    schedule.clusters = ceil_div(schedule.units, splits > 1 ? 1 : ceil_div(schedule.units, room));

    constexpr int BARRIER_BYTES = MAX_STAGES * Stage::BARRIER_BYTES;
    const int shared_bytes = shared_bytes_of_each(blocks_per_multiprocessor) - BARRIER_BYTES;
    arguments.stages = min(shared_bytes / arguments.stage_bytes, knob("K_STAGES", MAX_STAGES));
    arguments.all_stages_bytes = arguments.stages * arguments.stage_bytes;
    arguments.prefetched_steps = min(schedule.steps, knob("K_PRE", 2));
    geometry = {int64_t{schedule.clusters} * splits, WEIGHT_THREADS,
                arguments.all_stages_bytes + BARRIER_BYTES, splits, true};
    return STATUS_OK;
}
