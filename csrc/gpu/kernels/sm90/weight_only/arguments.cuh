// What the launcher works out, once, for the Hopper kernel that widens a weight.
#pragma once

#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/kernels/weight_only/groups.cuh"
#include "gpu/kernels/weight_only/store.cuh"

constexpr int BOX_DEPTH = LINE_BYTES / 2; // of x

struct WeightTile {
    int rows; // of x
    int outputs, threads;
    int stage_depth, blocks_per_multiprocessor;
};

struct WeightArguments {
    int stages, stage_bytes, all_stages_bytes;
    int row_bytes;    // of the weight, in a stage
    int loaded_bytes; // of a stage
    // Otherwise the next kernel is launched late, or its blocks would gather on the idle ones.
    bool fills_multiprocessors;
    int last_batch[KERNEL_BATCH_AXES]; // of x: 0 along a broadcast axis
    Schedule schedule;
    GroupPlan groups;
    TransposedStore store;
    CUtensorMap weight_map, x_map;
    Offsets offsets;
    int last_expert; // of the weight: 0 if it is broadcast
};

Status describe_weight_only(WeightArguments &arguments, Geometry &geometry, const Launch &launch,
                            WeightTile tile);
