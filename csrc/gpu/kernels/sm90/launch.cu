// Works out the Hopper kernel's arguments: tensor maps, the schedule, the stages, and the way out.
#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/kernels/sm90/tensor_map.cuh"

namespace {

constexpr int BARRIER_BYTES = 2 * (MAX_STAGES + 2 * MOST_SUBTILE_BUFFERS) * sizeof(uint64_t);
constexpr int MN_BOX = 64; // an MN-major box is 64 x 64 two-byte elements

// About what L2 holds of one array. A larger result is marked to leave it first.
constexpr int64_t CACHED_BYTES = 32 << 20;

// Some multiprocessors write faster than others. Where writing is most of the work, a block leaves
// after about this much, and the next goes to whichever is free.
constexpr int WRITTEN_BYTES_PER_BLOCK = 768 << 10;

// With more of an operand on its way to each of two blocks, memory serves some long before others.
constexpr int FAIR_SHARE_BYTES = 40 << 10;

constexpr int STAGES_TO_HIDE_MEMORY = 8;

// One operand, with M or N as its extent.
struct Operand {
    const Matrices &matrices;
    Major major;
    int64_t extent, extent_stride, k_stride;
    int tile_extent;
    int sharers; // the blocks that need the same tile
    bool may_be_cut_short;
};

Status describe_load(TmaLoad &load, CUtensorMap &map, const Operand &operand,
                     const Launch &launch) {
    const Matrices &matrices = operand.matrices;
    const bool is_k_major = operand.major == K_MAJOR;
    // A tile that is mostly outside the operand gets only the lines it needs, and more stages.
    // The rest of it is then other data, whose accumulators are never stored.
    const int extent =
        operand.may_be_cut_short
            ? min(operand.tile_extent, round_up(operand.extent, int64_t{8} * operand.sharers))
            : operand.tile_extent;
    const int lines = is_k_major ? extent : MN_BOX;
    const int depth = LINE_BYTES / type_size(matrices.type);
    load.box_bytes = lines * LINE_BYTES;
    load.bytes = round_up(extent, lines) * LINE_BYTES;
    load.inner_step = is_k_major ? depth : 0;
    load.outer_step = is_k_major ? 0 : depth;
    load.shared_lines = operand.sharers > 1 ? lines / 2 : 0;
    load.steps_per_prefetch = INT32_MAX;
    const ResultShape shape = shape_with_experts(launch);
    find_last_batch(load.last_batch, matrices, shape);
    const Lines along_k = {matrices, launch.k, operand.extent, operand.extent_stride};
    const Lines across_k = {matrices, operand.extent, launch.k, operand.k_stride};
    if (launch.offsets.axis == RAGGED_K)
        return make_clipping_map(map, across_k, 1, lines / operand.sharers);
    const bool rounds = type_size(matrices.type) == 4; // tensor cores would chop float32 instead
    return make_tensor_map(map, is_k_major ? along_k : across_k, shape.batch,
                           lines / operand.sharers, rounds);
}

int count_weights(const HopperKernel &kernel) {
    return kernel.epilogue == EPILOGUE_PAIRING ? 2 : 1;
}

Status describe_loads(Arguments &arguments, const HopperKernel &kernel, const Launch &launch) {
    const Matrices &a = launch.a;
    const Cluster cluster = launch.cluster;
    const int weights = count_weights(kernel);
    TmaLoad *loads = arguments.loads;
    TRY(describe_load(loads[ROLE_A], arguments.operand_maps[0],
                      {a, launch.a_major, launch.shape.m, a.row_stride, a.column_stride,
                       kernel.tile_m, cluster.n, true},
                      launch));
    const auto describe_b = [&](CUtensorMap &map, const Matrices &b) {
        return describe_load(loads[ROLE_B], map,
                             {b, launch.b_major, launch.shape.n, b.column_stride, b.row_stride,
                              kernel.tile_n, cluster.m, weights == 1},
                             launch);
    };
    if (weights > 1) TRY(describe_b(arguments.gate_map, launch.gate));
    TRY(describe_b(arguments.operand_maps[1], launch.b));
    loads[ROLE_A].offset = 0;
    loads[ROLE_B].offset = loads[ROLE_A].bytes;
    arguments.stage_bytes = loads[ROLE_A].bytes + weights * loads[ROLE_B].bytes;
    arguments.sharing_blocks = cluster.m * cluster.n;
    return STATUS_OK;
}

// No more start than it takes to finish in the fewest waves, if that is known.
int64_t count_clusters(const HopperKernel &kernel, const Launch &launch, const Schedule &schedule) {
    const Cluster cluster = launch.cluster;
    // These add up their sums in the stages, which cannot go on filling.
    if (cluster.k > 1) return schedule.units;
    const int64_t room =
        max(launch.multiprocessors * kernel.blocks_per_multiprocessor / (cluster.m * cluster.n), 1);
    if (launch.offsets.axis != RAGGED_NONE) return min(int64_t{schedule.units}, room);
    const int64_t waves = ceil_div(schedule.units, room);
    const int64_t read = int64_t{schedule.steps} * (kernel.tile_m + kernel.tile_n) * LINE_BYTES;
    const int64_t written = int64_t{kernel.tile_m} * kernel.tile_n *
                            type_size(launch.epilogue.d.type) / max(launch.epilogue.bin_size, 1);
    const int64_t shifts = written > 2 * read ? waves * written / WRITTEN_BYTES_PER_BLOCK : 1;
    return ceil_div(schedule.units, ceil_div(waves, max(shifts, 1)));
}

bool suits_tma(const Matrices &matrices) {
    int64_t offsets = reinterpret_cast<intptr_t>(matrices.data) | matrices.row_stride;
    for (const int64_t stride : matrices.batch_strides) offsets |= stride;
    return matrices.column_stride == type_size(matrices.type) && offsets > 0 &&
           offsets % GPU_ALIGNMENT == 0;
}

Status describe_c(Arguments &arguments, const HopperKernel &kernel, const Launch &launch) {
    const Matrices &c = launch.epilogue.c;
    const ResultShape &shape = launch.shape;
    const bool is_row = c.extent == EXTENT_ROW;
    const int lines = is_row ? 1 : min(kernel.tile_m, round_up(shape.m, 8));
    TmaLoadOfC &load = arguments.c;
    load.box_columns = LINE_BYTES / type_size(c.type);
    load.boxes = ceil_div(kernel.tile_n, load.box_columns);
    load.box_bytes = lines * LINE_BYTES;
    load.box_pitch = round_up(lines, 8) * LINE_BYTES;              // where the swizzle repeats
    load.boxes_per_stage = arguments.stage_bytes / load.box_pitch; // a takes as much as one
    load.last_row = is_row ? 0 : INT32_MAX;
    load.last_line = lines - 1;
    find_last_batch(load.last_batch, c, shape);
    return make_tensor_map(arguments.c_map, {c, shape.n, is_row ? 1 : shape.m, c.row_stride},
                           shape.batch, lines);
}

bool writes_residues(const Launch &launch) { return launch.predicate.guard.tiles == PROVEN_TILES; }

// TMA's stores run on to the next 16 bytes, so even a row's length must be aligned.
Status describe_result(Arguments &arguments, const HopperKernel &kernel, const Launch &launch) {
    const ResultShape &shape = launch.shape;
    Matrices &d = arguments.epilogue.d;
    const int size = type_size(d.type);
    const bool d_has_bins = kernel.epilogue == EPILOGUE_REDUCING;
    const bool has_unstaged_c = launch.epilogue.c.data && !arguments.loads_c;
    const int64_t to_preactivation = launch.epilogue.to_preactivation[OF_WEIGHT],
                  to_that_of_gate = launch.epilogue.to_preactivation[OF_GATE];
    // Halves of both arrays wait in buffers at once.
    const bool can_send_both = (to_preactivation | to_that_of_gate) % GPU_ALIGNMENT == 0 &&
                               (size > 2 || kernel.subtile_buffers > 1);
    const bool is_stored_by_tma = !writes_residues(launch) && !d_has_bins && suits_tma(d) &&
                                  shape.n * size % GPU_ALIGNMENT == 0 &&
                                  kernel.tile_n * size >= LINE_BYTES && !has_unstaged_c &&
                                  (!to_preactivation || can_send_both);
    arguments.sends_preactivation = is_stored_by_tma && to_preactivation;
    arguments.result_is_large = shape.m * shape.n * matrix_count(shape) * size > CACHED_BYTES;
    arguments.word = !is_stored_by_tma     ? Word::NONE
                     : d.type == TYPE_F16  ? Word::TWO_F16
                     : d.type == TYPE_BF16 ? Word::TWO_BF16
                                           : Word::WHOLE;
    if (!is_stored_by_tma) return STATUS_OK;
    const auto describe = [&](CUtensorMap &map, int64_t past_d) {
        Matrices output = d;
        output.data += past_d;
        const Lines rows = {output, shape.n, shape.m, d.row_stride};
        if (launch.offsets.axis == RAGGED_ROWS)
            return make_clipping_map(map, rows, shape.slices, WARPGROUP_ROWS);
        return make_tensor_map(map, rows,
                               {shape.batch[0], shape.batch[1], shape.batch[2] * shape.slices},
                               WARPGROUP_ROWS);
    };
    if (to_preactivation) TRY(describe(arguments.preactivation_map, to_preactivation));
    if (to_that_of_gate) TRY(describe(arguments.gate_preactivation_map, to_that_of_gate));
    return describe(arguments.result_map, 0);
}

void describe_epilogue(Arguments &arguments, const Launch &launch) {
    const DeviceEpilogue &epilogue = launch.epilogue;
    const bool is_float = type_is_float(epilogue.type);
    arguments.has_alpha = epilogue.has_alpha;
    arguments.changes_sums =
        arguments.has_alpha || arguments.loads_c || (is_float && arguments.has_integer_sums);
    arguments.defers_activation = !arguments.has_alpha && !arguments.loads_c;
    arguments.deferred_activation =
        arguments.defers_activation ? epilogue.activation : ACTIVATION_NONE;
}

// With few points and many queries, each block keeps to one column of tiles. It then fetches the
// points' adjustments once, and a short K's points too. That takes whole pairs of bands, each one
// tile high, since bands run to and fro. Returns how many blocks there are, or 0.
int count_blocks_in_columns(const HopperKernel &kernel, const Launch &launch) {
    if (kernel.epilogue != EPILOGUE_REDUCING) return 0;
    const int64_t pair = 2 * ceil_div(launch.shape.n, kernel.tile_n);
    const int blocks = launch.multiprocessors / pair * pair;
    const bool pays = launch.cluster.m * launch.cluster.n == 1 &&
                      16 * blocks >= 15 * launch.multiprocessors &&
                      launch.shape.m >= int64_t{kernel.tile_m} * blocks;
    return pays ? blocks : 0;
}

void describe_schedule(Arguments &arguments, const HopperKernel &kernel, const Launch &launch) {
    TileSide rows = {kernel.tile_m, WARP_ROWS}, columns = {kernel.tile_n, GPU_ALIGNMENT / 2};
    // A tile may find its neighbour's results in the part of c that they share, so it must not
    // store any of that. The storer leaves out only whole subtiles.
    const DeviceEpilogue &epilogue = launch.epilogue;
    if (arguments.word != Word::NONE && epilogue.c.data == epilogue.d.data) {
        rows.shift_unit = WARPGROUP_ROWS;
        columns.shift_unit = LINE_BYTES / type_size(epilogue.d.type);
    }
    // Nor may a tile's columns leave the weight's blocks.
    if (launch.groups.scales.data) columns.shift_unit = min(kernel.tile_n, FLOAT8_BLOCK);
    if (writes_residues(launch)) columns.shift_unit = COLUMN_GROUP;
    if (kernel.epilogue == EPILOGUE_REDUCING) columns.shift_unit = kernel.tile_n;
    Schedule &schedule = arguments.schedule;
    const int in_columns = count_blocks_in_columns(kernel, launch);
    schedule = make_schedule(launch, rows, columns, LINE_BYTES / type_size(launch.a.type),
                             in_columns ? kernel.tile_m : BAND_ROWS);
    schedule.clusters = in_columns ? in_columns : count_clusters(kernel, launch, schedule);
}

// All blocks end their tiles at about the same time, so their stores are spread over the next.
void pace_transfers(Arguments &arguments, const HopperKernel &kernel, const Offsets &offsets) {
    constexpr int MOST_STEPS = 1024;
    const int steps = offsets.axis == RAGGED_K ? ceil_div(arguments.schedule.steps, offsets.experts)
                                               : arguments.schedule.steps;
    const int ticks = min(steps, MOST_STEPS) * TICKS_PER_STEP;
    const StoreParts &parts = kernel.parts[holds_two(arguments.word)];
    if (kernel.epilogue == EPILOGUE_FULL || kernel.epilogue == EPILOGUE_PAIRING) {
        // The consumers take turns, so that one keeps the tensor cores busy while the other
        // activates.
        arguments.pace = ticks / max(parts.count_held(), 1);
        arguments.first_due[0] = TICKS_PER_STEP;
        arguments.first_due[1] = TICKS_PER_STEP * 3 / 2 + arguments.pace / 2;
    } else {
        // Parts that cannot be held need the buffers to be free when a tile ends. Otherwise there
        // is time for the consumers not to pause together.
        const bool holds_all = parts.count_held() == parts.count();
        arguments.pace = max(ticks / max(parts.count_held() + !holds_all, 1), TICKS_PER_STEP);
        arguments.first_due[0] = arguments.pace;
        arguments.first_due[1] = arguments.pace + (holds_all ? TICKS_PER_STEP : 0);
    }
    // With few steps, the load of c is soon enough.
    if (arguments.loads_c && steps > arguments.stages)
        arguments.loads[ROLE_B].steps_per_prefetch = max(steps / (arguments.c.boxes + 1), 1);
}

// Where a cluster splits K, its sums go where the stages do not hold c by then.
int place_partial_sums(const Arguments &arguments, int bytes) {
    const int of_c = arguments.stages_of_c;
    if (of_c == 0) return 0;
    const int first = arguments.schedule.steps % arguments.stages,
              wrapped = max(first + of_c - arguments.stages, 0);
    const bool fits_before = (first - wrapped) * arguments.stage_bytes >= bytes;
    return (fits_before ? wrapped : first + of_c - wrapped) * arguments.stage_bytes;
}

// Returns the block's shared memory, as SharedPlan lays it out, or 0 if c does not fit.
int size_stages(Arguments &arguments, const HopperKernel &kernel, const Launch &launch,
                int64_t blocks) {
    const Schedule &schedule = arguments.schedule;
    const int a_bytes = arguments.loads[ROLE_A].bytes, b_bytes = arguments.stage_bytes - a_bytes;
    const int after_stages =
        kernel.tile_m / WARPGROUP_ROWS * kernel.subtile_buffers * SUBTILE_BYTES + BARRIER_BYTES;
    // Tensor cores read whole tiles, even past the lines that were loaded.
    const int overrun = max(kernel.tile_n * LINE_BYTES - b_bytes, 0);
    const int of_c = arguments.stages_of_c;
    const int64_t uses = ceil_div(schedule.units, schedule.clusters) * (schedule.steps + of_c);
    int room = 0;
    const auto stages_beside = [&](int neighbours) {
        room = shared_bytes_of_each(neighbours + 1) - after_stages;
        return min((room - overrun) / arguments.stage_bytes, min(max(uses, 2), MAX_STAGES));
    };

    arguments.stages = stages_beside(kernel.blocks_per_multiprocessor - 1);
    if (blocks <= launch.multiprocessors) {
        // Room for a neighbour then only lets the next kernel start sooner.
        if (arguments.stages < STAGES_TO_HIDE_MEMORY) arguments.stages = stages_beside(0);
    } else if (kernel.blocks_per_multiprocessor > 1) {
        arguments.stages = min(arguments.stages, max(FAIR_SHARE_BYTES / max(a_bytes, b_bytes), 4));
    }
    arguments.all_stages_bytes = arguments.stages * arguments.stage_bytes + overrun;
    arguments.partial_sums_offset = 0;
    if (schedule.cluster.k > 1) {
        const int bytes = kernel.tile_m * kernel.tile_n * count_weights(kernel) * sizeof(float);
        arguments.partial_sums_offset = place_partial_sums(arguments, bytes);
        arguments.all_stages_bytes =
            max(arguments.all_stages_bytes, arguments.partial_sums_offset + bytes);
        if (of_c > 0 && (of_c > arguments.stages || arguments.all_stages_bytes > room)) return 0;
    }
    return arguments.all_stages_bytes + after_stages;
}

// An operand that all of a block's tiles have in common is loaded for only one round of the stages.
// Otherwise all multiprocessors would queue for the same few lines of L2.
void keep_operands_resident(Arguments &arguments, const HopperKernel &kernel,
                            const Launch &launch) {
    const Schedule &schedule = arguments.schedule;
    const ResultShape &shape = launch.shape;
    const int64_t tiles = arguments.stages / schedule.steps; // in a round
    for (const Role operand : {ROLE_A, ROLE_B}) {
        TmaLoad &load = arguments.loads[operand];
        const int *last = load.last_batch;
        const bool is_one_tile =
            operand == ROLE_A ? shape.m <= kernel.tile_m
                              : shape.n <= kernel.tile_n || count_blocks_in_columns(kernel, launch);
        const bool stays = is_one_tile && (last[0] | last[1] | last[2]) == 0 && shape.slices == 1 &&
                           !arguments.loads_c && launch.predicate.kind != PREDICATE_DIAGONAL &&
                           launch.predicate.guard.tiles == EVERY_TILE &&
                           launch.offsets.axis == RAGGED_NONE && tiles >= 2 &&
                           tiles * schedule.clusters < schedule.units;
        if (stays) arguments.stages = tiles * schedule.steps;
        load.first_resident_unit = stays ? tiles * schedule.clusters : UINT32_MAX;
    }
}

// Leaves the geometry without shared memory if there is no room to load c by TMA.
Status describe_output(Arguments &arguments, Geometry &geometry, const HopperKernel &kernel,
                       const Launch &launch, bool loads_c) {
    arguments.loads_c = loads_c;
    if (loads_c) TRY(describe_c(arguments, kernel, launch));
    arguments.stages_of_c = loads_c ? ceil_div(arguments.c.boxes, arguments.c.boxes_per_stage) : 0;
    TRY(describe_result(arguments, kernel, launch));
    describe_epilogue(arguments, launch);
    describe_schedule(arguments, kernel, launch);
    const int cluster_size = launch.cluster.m * launch.cluster.n * launch.cluster.k;
    const int64_t blocks = int64_t{arguments.schedule.clusters} * cluster_size;
    geometry = {blocks, kernel.threads, size_stages(arguments, kernel, launch, blocks),
                cluster_size, true};
    return STATUS_OK;
}

} // namespace

Status launch_on_hopper(const HopperKernel &kernel, const Launch &launch, void *stream) {
    Arguments arguments;
    arguments.m = launch.shape.m;
    arguments.n = launch.shape.n;
    arguments.instruction =
        instruction_number(launch.a.type, launch.b.type, launch.a_major, launch.b_major);
    arguments.has_integer_sums = !type_is_float(launch.a.type);
    arguments.predicate = launch.predicate;
    // The real form of split floats has two columns for each of the result's.
    const int column_bits = launch.verdicts.is_complex && !writes_residues(launch);
    arguments.filter = {launch.verdicts, arguments.m, arguments.n >> column_bits, column_bits};
    arguments.is_transposed = launch.is_transposed;
    arguments.largest[ROLE_A] = launch.largest[ROLE_A];
    arguments.largest[ROLE_B] = launch.largest[ROLE_B];
    arguments.groups = launch.groups;
    arguments.last_group = ceil_div(launch.k, FLOAT8_BLOCK) - 1;
    arguments.offsets = launch.offsets;
    arguments.epilogue = launch.epilogue;
    // A matrix's slices follow each other, so they lengthen the last batch axis.
    if (launch.shape.slices > 1) arguments.epilogue.d.batch_strides[2] = launch.shape.slice_stride;
    TRY(describe_loads(arguments, kernel, launch));

    Geometry geometry = {};
    const Matrices &c = launch.epilogue.c;
    // Only the ways out store a preactivation or apply a gate, and a c from the stages would be
    // added before them.
    if (c.data && suits_tma(c) && !launch.epilogue.to_preactivation[OF_WEIGHT] &&
        count_weights(kernel) == 1)
        TRY(describe_output(arguments, geometry, kernel, launch, true));
    if (geometry.shared_bytes == 0)
        TRY(describe_output(arguments, geometry, kernel, launch, false));
    pace_transfers(arguments, kernel, launch.offsets);
    keep_operands_resident(arguments, kernel, launch);
    return kernel.start(geometry, stream, arguments);
}
