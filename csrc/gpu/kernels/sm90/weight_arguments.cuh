// What the launcher works out, once, for the Hopper kernel that widens a weight.
#pragma once

#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/kernels/weight_only/groups.cuh"
#include "gpu/kernels/weight_only/store.cuh"

constexpr int WEIGHT_OUTPUTS = 2 * WARPGROUP_ROWS; // of a tile
constexpr int WEIGHT_CONSUMER_WARPS = WEIGHT_OUTPUTS / WARP_OUTPUTS;
constexpr int WEIGHT_THREADS = WEIGHT_CONSUMER_WARPS * WARP + WARPGROUP;

struct WeightArguments {
    int stages, stage_bytes, all_stages_bytes;
    int row_bytes;    // of the weight, in a step
    int loaded_bytes; // of a stage
    int prefetched_steps;
    int last_batch[KERNEL_BATCH_AXES]; // of x: 0 along a broadcast axis
    Schedule schedule;
    GroupPlan groups;
    TransposedStore store;
    CUtensorMap weight_map, x_map;
};

// For a tile with so many rows of x.
Status describe_weight_only(WeightArguments &arguments, Geometry &geometry, const Launch &launch,
                            int rows, int blocks_per_multiprocessor);
