// One thread that keeps the ring supplied with one operand. A lone thread runs an instruction every
// several cycles, so the loop over steps does as little as it can.
#pragma once

#include "gpu/kernels/sm90/components.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "gpu/ptx/tma.cuh"

template <class Shape> class Producer {
  public:
    __device__ Producer(const Arguments &arguments, const SharedPlan<Shape> &shared, int operand)
        : arguments(arguments), shared(shared), feed(arguments.feeds[operand]),
          map(arguments.operand_maps[operand]), is_a(operand == 0),
          first_line(ptx::rank_in_cluster() * feed.shared_lines),
          ring({shared.stage().start + feed.offset + first_line * LINE_BYTES,
                shared.stage().barriers},
               arguments.stage_bytes, arguments.stages) {}

    // The whole warp calls this.
    __device__ void run() {
        const Schedule &schedule = arguments.schedule;
        uint32_t unit = ptx::cluster_number();
        // CUDA 12.4 prefetches from the wrong address if the map is chosen at run time.
        if (!IS_CUDA_12 && ptx::is_elected_lane()) ptx::prefetch_map(map);
        ptx::BoxCorner corner = first_corner(unit);
        if (ptx::is_elected_lane()) prefetch(corner);
        shared.wait_until_initialized();
        if (!ptx::is_elected_lane()) return;
        ptx::wait_for_previous_kernel();
        while (true) {
            if (feed.shared_lines) {
                load_tile<true>(corner);
            } else {
                load_tile<false>(corner);
            }
            unit += schedule.clusters;
            if (unit >= schedule.units) break;
            corner = first_corner(unit);
        }
        ptx::let_next_kernel_start();
    }

  private:
    const Arguments &arguments;
    const SharedPlan<Shape> &shared;
    const Feed &feed;
    const CUtensorMap &map;
    bool is_a;
    int first_line;
    Ring ring;

    __device__ ptx::BoxCorner first_corner(uint32_t unit) const {
        const Schedule &schedule = arguments.schedule;
        Tile tile = find_tile<Shape>(schedule, unit);
        uint32_t matrix = tile.batch[2];
        const uint32_t plane = schedule.planes.take(matrix);
        tile.batch[2] = matrix;
        const int step =
            (plane * schedule.cluster.k + place_in(schedule.cluster).k) * schedule.steps +
            steps_to_take<Shape>(arguments).first;
        const int start = is_a ? tile.row : tile.column;
        ptx::BoxCorner corner = {feed.inner_step ? step * feed.inner_step : start,
                                 (feed.outer_step ? step * feed.outer_step : start) + first_line,
                                 {}};
#pragma unroll
        for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++) {
            corner.batch[axis] = min(tile.batch[axis], feed.last_batch[axis]);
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
        for (int offset = feed.box_bytes; offset < feed.bytes; offset += feed.box_bytes) {
            box.inner += LINE_BYTES / 2;
            act(box, offset);
        }
        corner.inner += feed.inner_step;
        corner.outer += feed.outer_step;
    }

    // While the previous kernel ends, the first step can already be on its way to L2. More would
    // hold up the loads themselves.
    __device__ void prefetch(ptx::BoxCorner corner) const {
        take_step(corner,
                  [&](const ptx::BoxCorner &box, int) { ptx::prefetch_box_to_l2(map, box); });
    }

    template <bool IS_SHARED> __device__ void load_tile(ptx::BoxCorner corner) {
        int steps_left = steps_to_take<Shape>(arguments).count;
#pragma unroll 1
        do {
            const Stage stage = ring.wait_until_empty();
            const ptx::Barrier full = stage.full();
            take_step(corner, [&](const ptx::BoxCorner &box, int offset) {
                const uint32_t to = stage.start + offset;
                if constexpr (IS_SHARED) {
                    ptx::load_box_for_pair(to, map, box, full);
                } else {
                    ptx::load_box(to, map, box, full);
                }
            });
            full.arrive_expecting(feed.bytes);
        } while (--steps_left > 0);
    }
};
