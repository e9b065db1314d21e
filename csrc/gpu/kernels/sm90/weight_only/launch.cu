#include "gpu/kernels/sm90/stages.cuh"
#include "gpu/kernels/sm90/tensor_map.cuh"
#include "gpu/kernels/sm90/weight_only/arguments.cuh"

namespace {

// Only the lines that exist are loaded. The rest of a tile is other data, whose sums are not
// stored.
Status describe_loads(WeightArguments &arguments, const Launch &launch, WeightTile tile) {
    const Matrices &x = launch.a, &weight = launch.b;
    const ResultShape &shape = launch.shape;
    const Type type = launch.groups.format.type;
    const int of_x = min(shape.m, tile.rows), of_weight = min(shape.n, tile.outputs);
    arguments.row_bytes = stored_bytes(type, tile.stage_depth);
    const int x_bytes = tile.stage_depth * type_size(x.type);
    arguments.stage_bytes = tile.outputs * arguments.row_bytes + tile.rows * x_bytes;
    arguments.loaded_bytes = of_weight * arguments.row_bytes + of_x * x_bytes;
    find_last_batch(arguments.last_batch, x, shape);
    const ResultShape of_weights = shape_with_experts(launch);
    arguments.last_expert =
        weight.batch_strides[EXPERT_AXIS] ? of_weights.batch[EXPERT_AXIS] - 1 : 0;
    TRY(make_tensor_map(arguments.weight_map,
                        {weight, stored_bytes(type, launch.k), shape.n, weight.column_stride},
                        of_weights.batch, of_weight, false, arguments.row_bytes));
    return make_tensor_map(arguments.x_map, {x, launch.k, shape.m, x.row_stride}, shape.batch,
                           of_x);
}

} // namespace

Status describe_weight_only(WeightArguments &arguments, Geometry &geometry, const Launch &launch,
                            WeightTile tile) {
    TRY(describe_loads(arguments, launch, tile));
    arguments.offsets = launch.offsets;
    arguments.groups = GroupPlan::of(launch);
    arguments.store = TransposedStore::of(launch);
    Schedule &schedule = arguments.schedule;
    schedule =
        make_schedule(launch, {tile.rows, tile.rows}, {tile.outputs, tile.outputs}, WEIGHT_STEP);
    // Blocks along K add up their sums in the stages, which cannot go on filling.
    const int splits = launch.cluster.k;
    const int64_t room = launch.multiprocessors * tile.blocks_per_multiprocessor;
    schedule.clusters =
        launch.offsets.axis == RAGGED_ROWS
            ? min(int64_t{schedule.units}, room)
            : ceil_div(schedule.units, splits > 1 ? 1 : ceil_div(schedule.units, room));

    const int64_t blocks = int64_t{schedule.clusters} * splits;
    const int on_each =
        min(ceil_div(blocks, launch.multiprocessors), tile.blocks_per_multiprocessor);
    arguments.fills_multiprocessors = on_each == tile.blocks_per_multiprocessor;

    // If they fitted, blocks would share multiprocessors while others are idle: those of a cluster
    // always, and those with a slice as they start early, beside the last finish step.
    const bool must_spread = splits > 1 || schedule.slices.value > 1;
    constexpr int BARRIER_BYTES = MAX_STAGES * Stage::BARRIER_BYTES;
    const int shared_bytes =
        shared_bytes_of_each(must_spread ? on_each : tile.blocks_per_multiprocessor);
    arguments.stages = min((shared_bytes - BARRIER_BYTES) / arguments.stage_bytes, MAX_STAGES);
    arguments.all_stages_bytes = arguments.stages * arguments.stage_bytes;
    geometry = {blocks, tile.threads, arguments.all_stages_bytes + BARRIER_BYTES, splits, true};
    return STATUS_OK;
}
