// One thread that keeps the ring supplied with one operand. A lone thread runs an instruction every
// several cycles, so the loop over steps does as little as it can.
#pragma once

#include "gpu/kernels/sm90/components.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "gpu/ptx/tma.cuh"

template <class Shape> class Producer {
  public:
    __device__ Producer(const Arguments &arguments, const SharedPlan<Shape> &shared, int operand)
        : arguments(arguments), shared(shared), load(arguments.loads[operand]),
          map(arguments.operand_maps[operand]), is_a(operand == 0),
          first_line(ptx::rank_in_cluster() * load.shared_lines),
          ring({shared.stage().start + load.offset + first_line * LINE_BYTES,
                shared.stage().barriers},
               arguments.stage_bytes, arguments.stages) {}

    // The whole warp calls this.
    __device__ void run() {
        const Schedule &schedule = arguments.schedule;
        uint32_t unit = ptx::cluster_number();
        // CUDA 12.4 prefetches from the wrong address if the map is chosen at run time.
        if (!IS_CUDA_12 && ptx::elect_sync()) ptx::prefetch_tensormap(map);
        ptx::BoxCorner corner = first_corner(unit);
        if (ptx::elect_sync()) prefetch(corner);
        shared.wait_until_initialized();
        if (!ptx::elect_sync()) return;
        ptx::griddepcontrol_wait();
        while (true) {
            if (load.shared_lines) {
                load_tile<true>(corner);
            } else {
                load_tile<false>(corner);
            }
            unit += schedule.clusters;
            if (unit >= schedule.units) break;
            corner = first_corner(unit);
        }
        ptx::launch_dependents();
    }

  private:
    const Arguments &arguments;
    const SharedPlan<Shape> &shared;
    const TmaLoad &load;
    const CUtensorMap &map;
    bool is_a;
    int first_line;
    StageCursor ring;

    __device__ ptx::BoxCorner first_corner(uint32_t unit) const {
        const Schedule &schedule = arguments.schedule;
        Tile tile = find_tile<Shape>(schedule, unit);
        uint32_t matrix = tile.batch[2];
        const uint32_t slice = schedule.slices.take(matrix);
        tile.batch[2] = matrix;
        const int step =
            (slice * schedule.cluster.k + place_in(schedule.cluster).k) * schedule.steps +
            steps_to_take<Shape>(arguments).first;
        const int start = is_a ? tile.row : tile.column;
        ptx::BoxCorner corner = {load.inner_step ? step * load.inner_step : start,
                                 (load.outer_step ? step * load.outer_step : start) + first_line,
                                 {}};
#pragma unroll
        for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++) {
            corner.batch[axis] = min(tile.batch[axis], load.last_batch[axis]);
        }
        return corner;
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

    template <bool IS_SHARED> __device__ void load_tile(ptx::BoxCorner corner) {
        int steps_left = steps_to_take<Shape>(arguments).count;
#pragma unroll 1
        do {
            const Stage stage = ring.wait_until_empty();
            const ptx::Mbarrier full = stage.full();
            take_step(corner, [&](const ptx::BoxCorner &box, int offset) {
                const uint32_t to = stage.start + offset;
                if constexpr (IS_SHARED) {
                    ptx::tma_load_multicast(to, map, box, full);
                } else {
                    ptx::tma_load(to, map, box, full);
                }
            });
            full.arrive_expecting(load.bytes);
        } while (--steps_left > 0);
    }
};
