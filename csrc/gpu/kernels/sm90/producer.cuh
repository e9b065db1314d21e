// One thread that keeps the stages supplied with one operand, through TMA. That for a also loads c,
// which that for b has fetched to L2 by then. A lone thread runs an instruction every several
// cycles, so the loop over steps does as little as it can.
#pragma once

#include "gpu/kernels/sm90/block.cuh"
#include "gpu/kernels/sm90/tensor_map.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "gpu/ptx/tma.cuh"

template <class Shape> class Producer {
    using Tile = typename Shape::Scheduler::Tile;

  public:
    __device__ Producer(const Arguments &arguments, const SharedPlan<Shape> &shared, int operand)
        : arguments(arguments), shared(shared), load(arguments.loads[operand]),
          map(arguments.operand_maps[operand]), is_a(operand == ROLE_A),
          first_line(ptx::rank_in_cluster() * load.shared_lines),
          stages({shared.stage().start + load.offset + first_line * LINE_BYTES,
                  shared.stage().barriers},
                 arguments.stage_bytes, arguments.stages) {}

    // The whole warp calls this.
    __device__ void run() {
        const auto scheduler = Shape::scheduler(arguments);
        // CUDA 12.4 prefetches from the wrong address if the map is chosen at run time.
        if (!IS_CUDA_12 && ptx::elect_sync()) ptx::prefetch_tensormap(map);
        if constexpr (Shape::RAGGED == RAGGED_NONE) {
            load_tiles(scheduler);
        } else {
            load_tiles_of_experts(scheduler);
        }
    }

  private:
    const Arguments &arguments;
    const SharedPlan<Shape> &shared;
    const TmaLoad &load;
    const CUtensorMap &map;
    bool is_a;
    int first_line;
    StageCursor stages;

    __device__ void load_tiles(const typename Shape::Scheduler &scheduler) {
        ptx::BoxCorner corner = first_corner(*scheduler.begin());
        if (ptx::elect_sync()) prefetch(corner);
        shared.wait_until_initialized();
        if (!ptx::elect_sync()) return;
        for (const Tile tile : scheduler) {
            if (tile.unit >= load.first_resident_unit) {
                pass_steps(tile.steps.count);
                continue;
            }
            if (!tile.is_first()) corner = first_corner(tile);
            load_operand(tile, corner);
            if (has_c()) load_c(tile);
        }
        ptx::launch_dependents();
    }

    __device__ void load_tiles_of_experts(const typename Shape::Scheduler &scheduler) {
        shared.wait_until_initialized();
        const bool is_elected = ptx::elect_sync();
        for (const Tile tile : scheduler) {
            if (!is_elected) continue;
            ptx::BoxCorner corner = first_corner(tile);
            if constexpr (Shape::RAGGED == RAGGED_K)
                corner = clipped_corner(corner.inner, tile.begin + corner.outer, tile.end, 0);
            load_operand(tile, corner);
            if (has_c()) load_c(tile);
        }
        ptx::launch_dependents();
    }

    __device__ static ptx::BoxCorner corner_at(int inner, int outer, const TilePlace &place,
                                               const int (&last_batch)[KERNEL_BATCH_AXES]) {
        return {inner,
                outer,
                {min(place.group[0], last_batch[0]), min(place.group[1], last_batch[1]),
                 min(place.group[2], last_batch[2])}};
    }

    __device__ ptx::BoxCorner first_corner(const Tile &tile) const {
        const TilePlace place = tile.place();
        const int start = is_a ? place.row : place.column;
        return corner_at(load.inner_step ? place.k_begin * load.inner_step : start,
                         (load.outer_step ? place.k_begin * load.outer_step : start) + first_line,
                         place, load.last_batch);
    }

    __device__ ptx::BoxCorner corner_in_c(const Tile &tile, int box) const {
        const TmaLoadOfC &c = arguments.c;
        const TilePlace place = tile.place();
        return corner_at(place.column + box * c.box_columns, min(place.row, c.last_row), place,
                         c.last_batch);
    }

    // Where K is split, only the blocks that store rows need it.
    __device__ bool has_c() const {
        return Shape::MAINLOOP != Mainloop::OF_DIGITS && Shape::MAINLOOP != Mainloop::OF_RESIDUES &&
               !Shape::PAIRS && arguments.loads_c &&
               place_in(arguments.schedule.cluster).k < Shape::CONSUMERS;
    }

    // Calls `act` with the corner and offset of each box of one step, and moves on to the next
    // step.
    template <class Action>
    __device__ void take_step(ptx::BoxCorner &corner, const Action &act) const {
        ptx::BoxCorner box = corner;
        act(box, 0);
#pragma unroll 1
        for (int offset = load.box_bytes; offset < load.bytes; offset += load.box_bytes) {
            box.inner += LINE_BYTES / 2;
            act(box, offset);
        }
        corner.inner += load.inner_step;
        corner.outer += load.outer_step;
    }

    // While the previous kernel ends, the first step can already be on its way to L2. More would
    // hold up the loads themselves.
    __device__ void prefetch(ptx::BoxCorner corner) const {
        take_step(corner, [&](const ptx::BoxCorner &box, int) { ptx::tma_prefetch(map, box); });
    }

    template <bool IS_SHARED> __device__ void load_steps(ptx::BoxCorner &corner, int count) {
        ptx::griddepcontrol_wait(); // so late that the way here overlaps the previous kernel
#pragma unroll 1
        do {
            const Stage stage = stages.wait_until_empty();
            const ptx::Mbarrier full = stage.full();
            const bool has_gate = Shape::PAIRS && !is_a;
            take_step(corner, [&](const ptx::BoxCorner &box, int offset) {
                const auto load_box = [&](uint32_t to, const CUtensorMap &from) {
                    if constexpr (IS_SHARED) {
                        ptx::tma_load_multicast(to, from, box, full);
                    } else {
                        ptx::tma_load(to, from, box, full);
                    }
                };
                load_box(stage.start + offset, map);
                if (has_gate) load_box(stage.start + offset + load.bytes, arguments.gate_map);
            });
            full.arrive_expecting(load.bytes << has_gate);
        } while (--count > 0);
    }

    __device__ void pass_steps(int count) {
#pragma unroll 1
        do {
            stages.wait_until_empty().full().arrive_expecting(0);
        } while (--count > 0);
    }

    // All blocks need their c at about the same time, so its way to L2 is spread over the steps.
    __device__ void load_operand(const Tile &tile, ptx::BoxCorner &corner) {
#pragma unroll 1
        for (int left = tile.steps.count, box = 0;; box++) {
            const int count = min(left, load.steps_per_prefetch);
            if (load.shared_lines) {
                load_steps<true>(corner, count);
            } else {
                load_steps<false>(corner, count);
            }
            left -= count;
            if (left == 0) return;
            if (has_c() && box < arguments.c.boxes)
                ptx::tma_prefetch(arguments.c_map, corner_in_c(tile, box));
        }
    }

    __device__ void load_c(const Tile &tile) {
        const TmaLoadOfC &c = arguments.c;
        ptx::BoxCorner corner = corner_in_c(tile, 0);
#pragma unroll 1
        for (int left = c.boxes; left > 0; left -= c.boxes_per_stage) {
            const Stage stage = stages.wait_until_empty();
            const int boxes = is_a ? min(left, c.boxes_per_stage) : 0;
#pragma unroll 1
            for (int box = 0; box < boxes; box++, corner.inner += c.box_columns)
                ptx::tma_load(stage.start - first_line * LINE_BYTES + box * c.box_pitch,
                              arguments.c_map, corner, stage.full());
            stage.full().arrive_expecting(boxes * c.box_bytes);
        }
    }
};
