// Works out the Hopper kernel's arguments: tensor maps, the order of tiles, and the ring's depth.
#include "gpu/kernels/sm90/arguments.cuh"
#include "gpu/kernels/sm90/tensor_map.cuh"

namespace {

// Each block also costs 1 KiB of a multiprocessor's 228.
constexpr int MULTIPROCESSOR_SHARED_BYTES = 228 << 10, RESERVED_BYTES = 1 << 10;
constexpr int BARRIER_BYTES = 2 * (MAX_STAGES + 2 * MOST_SUBTILE_BUFFERS) * sizeof(uint64_t);
constexpr int MN_BOX = 64; // an MN-major box is 64 x 64 two-byte elements

// Blocks that run together cover a band this high, so that they share operands in L2.
constexpr int BAND_ROWS = 2048;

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
};

Status describe_load(TmaLoad &load, CUtensorMap &map, const Operand &operand,
                     const Launch &launch) {
    const Matrices &matrices = operand.matrices;
    const bool is_k_major = operand.major == K_MAJOR;
    // A tile that is mostly outside the operand gets only the lines it needs, and a deeper ring.
    // The rest of it is then other data, whose accumulators are never stored.
    const int extent =
        min(operand.tile_extent, round_up(operand.extent, int64_t{8} * operand.sharers));
    const int lines = is_k_major ? extent : MN_BOX;
    const int depth = LINE_BYTES / type_size(matrices.type);
    load.box_bytes = lines * LINE_BYTES;
    load.bytes = round_up(extent, lines) * LINE_BYTES;
    load.inner_step = is_k_major ? depth : 0;
    load.outer_step = is_k_major ? 0 : depth;
    load.shared_lines = operand.sharers > 1 ? lines / 2 : 0;
    for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++) {
        load.last_batch[axis] = matrices.batch_strides[axis] ? launch.shape.batch[axis] - 1 : 0;
    }
    const Lines along_k = {matrices, launch.k, operand.extent, operand.extent_stride};
    const Lines across_k = {matrices, operand.extent, launch.k, operand.k_stride};
    const bool rounds = type_size(matrices.type) == 4; // tensor cores would chop float32 instead
    return make_tensor_map(map, is_k_major ? along_k : across_k, launch.shape.batch,
                           lines / operand.sharers, rounds);
}

Status describe_loads(Arguments &arguments, const HopperKernel &kernel, const Launch &launch) {
    const Matrices &a = launch.a, &b = launch.b;
    const Cluster cluster = launch.cluster;
    TmaLoad *loads = arguments.loads;
    TRY(describe_load(loads[0], arguments.operand_maps[0],
                      {a, launch.a_major, launch.shape.m, a.row_stride, a.column_stride,
                       kernel.tile_m, cluster.n},
                      launch));
    TRY(describe_load(loads[1], arguments.operand_maps[1],
                      {b, launch.b_major, launch.shape.n, b.column_stride, b.row_stride,
                       kernel.tile_n, cluster.m},
                      launch));
    loads[0].offset = 0;
    loads[1].offset = loads[0].bytes;
    arguments.stage_bytes = loads[0].bytes + loads[1].bytes;
    arguments.sharing_blocks = cluster.m * cluster.n;
    return STATUS_OK;
}

// No more blocks start than it takes to finish in the fewest waves.
int64_t units_per_cluster(const HopperKernel &kernel, const Launch &launch,
                          const Schedule &schedule) {
    const Cluster cluster = launch.cluster;
    if (cluster.k > 1)
        return 1; // they add up their accumulators in the ring, so it cannot go on filling
    const int64_t room =
        launch.multiprocessors * kernel.blocks_per_multiprocessor / (cluster.m * cluster.n);
    const int64_t waves = ceil_div(schedule.units, max(room, 1));
    const int64_t read = int64_t{schedule.steps} * (kernel.tile_m + kernel.tile_n) * LINE_BYTES;
    const int64_t written =
        int64_t{kernel.tile_m} * kernel.tile_n * type_size(launch.epilogue.d.type);
    const int64_t shifts = written > 2 * read ? waves * written / WRITTEN_BYTES_PER_BLOCK : 1;
    return ceil_div(waves, max(shifts, 1));
}

Schedule make_schedule(const HopperKernel &kernel, const Launch &launch) {
    const Cluster cluster = launch.cluster;
    const int64_t down = ceil_div(launch.shape.m, kernel.tile_m * cluster.m);
    const int64_t across = ceil_div(launch.shape.n, kernel.tile_n * cluster.n);
    const int64_t band = min(BAND_ROWS / (kernel.tile_m * cluster.m), down);
    Schedule schedule;
    schedule.cluster = cluster;
    schedule.units = down * across * matrix_count(launch.shape) * launch.shape.slices;
    schedule.units_across = across;
    schedule.last_row = max(round_up(launch.shape.m, WARP_ROWS) - kernel.tile_m, 0);
    schedule.last_column = max(round_up(launch.shape.n, GPU_ALIGNMENT / 2) - kernel.tile_n, 0);
    schedule.full_bands = down / band;
    schedule.per_matrix = Divisor(down * across);
    schedule.per_band = Divisor(band * across);
    schedule.band_height = Divisor(band);
    schedule.last_band_height = Divisor(max(down % band, 1));
    schedule.middle_batch = Divisor(launch.shape.batch[1]);
    schedule.last_batch = Divisor(launch.shape.batch[2] * launch.shape.slices);
    schedule.slices = Divisor(launch.shape.slices);
    schedule.steps =
        ceil_div(launch.slice_depth * type_size(launch.a.type), int64_t{LINE_BYTES} * cluster.k);
    schedule.clusters = ceil_div(schedule.units, units_per_cluster(kernel, launch, schedule));
    return schedule;
}

// TMA's stores run on to the next 16 bytes, so even a row's length must be aligned.
bool can_store_boxes(const HopperKernel &kernel, const Launch &launch) {
    const Epilogue &epilogue = launch.epilogue;
    const Matrices &d = epilogue.d;
    const int size = type_size(d.type);
    const bool is_plain = epilogue.layer.exists || type_is_float(launch.a.type) ||
                          (!type_is_float(d.type) && epilogue.alpha.integer == 1);
    int64_t offsets = reinterpret_cast<intptr_t>(d.data) | d.row_stride | launch.shape.n * size;
    for (const int64_t stride : d.batch_strides) offsets |= stride;
    return is_plain && !epilogue.c.data && d.column_stride == size && offsets > 0 &&
           offsets % GPU_ALIGNMENT == 0 && kernel.tile_n * size >= LINE_BYTES;
}

Status describe_result(Arguments &arguments, const HopperKernel &kernel, const Launch &launch) {
    const ResultShape &shape = launch.shape;
    arguments.m = shape.m;
    arguments.n = shape.n;
    arguments.epilogue = launch.epilogue;
    // A matrix's slices follow each other, so they lengthen the last batch axis.
    Matrices &d = arguments.epilogue.d;
    if (shape.slices > 1) d.batch_strides[2] = shape.slice_stride;
    arguments.alpha = static_cast<float>(launch.epilogue.alpha.real);
    arguments.result_is_large =
        shape.m * shape.n * matrix_count(shape) * type_size(d.type) > CACHED_BYTES;
    arguments.word = Word::NONE;
    if (!can_store_boxes(kernel, launch)) return STATUS_OK;
    arguments.word = d.type == TYPE_F16    ? Word::TWO_F16
                     : d.type == TYPE_BF16 ? Word::TWO_BF16
                     : d.type == TYPE_F32  ? Word::FLOAT
                                           : Word::INTEGER;
    return make_tensor_map(arguments.result_map, {d, shape.n, shape.m, d.row_stride},
                           {shape.batch[0], shape.batch[1], shape.batch[2] * shape.slices},
                           WARPGROUP_ROWS);
}

// Returns the block's shared memory, as SharedPlan lays it out.
int size_ring(Arguments &arguments, const HopperKernel &kernel, const Launch &launch,
              int64_t blocks) {
    const Schedule &schedule = arguments.schedule;
    const int a_bytes = arguments.loads[0].bytes, b_bytes = arguments.loads[1].bytes;
    const int after_ring =
        kernel.tile_m / WARPGROUP_ROWS * kernel.subtile_buffers * SUBTILE_BYTES + BARRIER_BYTES;
    // Tensor cores read whole tiles, even past the lines that were loaded.
    const int overrun = max(kernel.tile_n * LINE_BYTES - b_bytes, 0);
    const int64_t steps = ceil_div(schedule.units, schedule.clusters) * schedule.steps;
    const auto stages_beside = [&](int neighbours) {
        const int room =
            MULTIPROCESSOR_SHARED_BYTES / (neighbours + 1) - RESERVED_BYTES - after_ring - overrun;
        return min(room / arguments.stage_bytes, min(max(steps, 2), MAX_STAGES));
    };

    arguments.stages = stages_beside(kernel.blocks_per_multiprocessor - 1);
    if (blocks <= launch.multiprocessors) {
        // Room for a neighbour then only lets the next kernel start sooner.
        if (arguments.stages < STAGES_TO_HIDE_MEMORY) arguments.stages = stages_beside(0);
    } else if (kernel.blocks_per_multiprocessor > 1) {
        arguments.stages = min(arguments.stages, max(FAIR_SHARE_BYTES / max(a_bytes, b_bytes), 4));
    }
    const int partial_sums =
        schedule.cluster.k > 1 ? kernel.tile_m * kernel.tile_n * sizeof(float) : 0;
    arguments.ring_bytes = max(arguments.stages * arguments.stage_bytes + overrun, partial_sums);
    return arguments.ring_bytes + after_ring;
}

// The two consumers take turns, so that one keeps the tensor cores busy while the other activates.
void pace_layer(Arguments &arguments, const HopperKernel &kernel) {
    constexpr int MOST_STEPS = 1024;
    arguments.pace =
        min(arguments.schedule.steps, MOST_STEPS) * TICKS_PER_STEP / kernel.outbox_subtiles;
    arguments.first_due[0] = TICKS_PER_STEP;
    arguments.first_due[1] = TICKS_PER_STEP * 3 / 2 + arguments.pace / 2;
}

// To the producers, the terms of a step are just more steps.
Launch with_k_of_components(Launch launch) {
    constexpr int STEP = LINE_BYTES / 2;
    launch.k = round_up(launch.k, STEP) * FLOAT_COMPONENTS(launch.a.type);
    launch.slice_depth *= FLOAT_COMPONENTS(launch.a.type);
    return launch;
}

} // namespace

Status launch_on_hopper(const HopperKernel &kernel, const Launch &given, void *stream) {
    const Launch &launch = kernel.takes_components ? with_k_of_components(given) : given;
    Arguments arguments;
    arguments.predicate = launch.predicate;
    arguments.is_transposed = launch.is_transposed;
    arguments.largest[ROLE_A] = launch.largest[ROLE_A];
    arguments.largest[ROLE_B] = launch.largest[ROLE_B];
    TRY(describe_loads(arguments, kernel, launch));
    TRY(describe_result(arguments, kernel, launch));
    arguments.schedule = make_schedule(kernel, launch);
    arguments.instruction =
        instruction_number(launch.a.type, launch.b.type, launch.a_major, launch.b_major);
    arguments.has_integer_sums = !type_is_float(launch.a.type);
    // All blocks end their tiles at about the same time, so their stores are spread over the next.
    const int subtiles =
        ceil_div(int64_t{kernel.tile_n} * type_size(launch.epilogue.d.type), LINE_BYTES);
    arguments.steps_per_subtile =
        max(arguments.schedule.steps / max(min(subtiles, kernel.outbox_subtiles), 1), 1);

    if (launch.epilogue.layer.exists) pace_layer(arguments, kernel);

    const int cluster_size = launch.cluster.m * launch.cluster.n * launch.cluster.k;
    const int64_t blocks = int64_t{arguments.schedule.clusters} * cluster_size;
    const int shared_bytes = size_ring(arguments, kernel, launch, blocks);
    return kernel.start({blocks, kernel.threads, shared_bytes, cluster_size, true}, stream,
                        arguments);
}
