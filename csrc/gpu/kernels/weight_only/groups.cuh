// The scales and zeros of a lane's two rows of the weight, unit after unit of K.
#pragma once

#include "gpu/kernels/divisor.cuh"
#include "gpu/kernels/weight_only/widen.cuh"

// What the launcher works out.
struct GroupPlan {
    Matrices scales, zeros;
    Type type;
    int unit;
    Divisor units_per_group;
    int64_t lines_per_group, last_output;
    uint32_t last_unit;

    static GroupPlan of(const Launch &launch) {
        const Groups &groups = launch.groups;
        const Format &format = groups.format;
        const bool takes_steps =
            format.depth % WEIGHT_STEP == 0 && (format.type == TYPE_I4 || !groups.zeros.data);
        const int unit = takes_steps ? WEIGHT_STEP : GROUP_UNIT;
        const int64_t units = ceil_div(launch.k, unit);
        return {groups.scales,
                groups.zeros,
                format.type,
                unit,
                Divisor(min(format.depth / unit, units)),
                format.lines,
                launch.shape.n - 1,
                uint32_t(units - 1)};
    }
};

// Stands in for an absent array. After a load that may be skipped, ptxas would wait for it at once.
static __device__ Group NEUTRAL_GROUP = {1, 0};

// The four lanes that share those rows each load one of the next four units, long before their use.
template <class Widener> class GroupReader {
    static constexpr int AHEAD = 4;

  public:
    // `output` is the warp's first. The batch shares one weight.
    __device__ __forceinline__ GroupReader(const GroupPlan &plan, int64_t output,
                                           uint32_t first_step)
        : plan(plan), unit(first_step * (WEIGHT_STEP / Widener::UNIT)), first_unit(unit) {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const int64_t own = min(output + weight_row(lane, row), plan.last_output);
            const int64_t line = plan.lines_per_group == 1 ? own : own / plan.lines_per_group;
            scales_of[row] = first_of(plan.scales, line, &NEUTRAL_GROUP.scale);
            zeros_of[row] = first_of(plan.zeros, line, &NEUTRAL_GROUP.zero);
        }
        load(unit);
    }

    struct Rows {
        typename Widener::Row rows[2];
    };

    __device__ __forceinline__ Rows next() {
        const uint32_t turn = (unit - first_unit) % AHEAD;
        if (turn == 0) {
            scales[0] = coming[0].scale;
            scales[1] = coming[1].scale;
            zeros = __byte_perm(coming[0].zero, coming[1].zero, 0x5410);
            load(unit + AHEAD);
        }
        unit++;
        const int both = Widener::HAS_ZEROS ? __shfl_sync(ALL_LANES, zeros, turn, AHEAD) : 0;
        return {{Group{__shfl_sync(ALL_LANES, scales[0], turn, AHEAD), int16_t(both)},
                 Group{__shfl_sync(ALL_LANES, scales[1], turn, AHEAD), both >> 16}}};
    }

  private:
    const GroupPlan &plan;
    unsigned lane = threadIdx.x % WARP;
    uint32_t unit, first_unit;
    const char *scales_of[2], *zeros_of[2];
    Group coming[2] = {};
    float scales[2] = {};
    int zeros = 0;

    __device__ __forceinline__ static const char *first_of(const Matrices &array, int64_t line,
                                                           const void *if_absent) {
        return array.data ? array.data + line * array.column_stride
                          : static_cast<const char *>(if_absent);
    }

    __device__ __forceinline__ void load(uint32_t first) {
        uint32_t group = min(first + lane % AHEAD, plan.last_unit);
        plan.units_per_group.take(group);
#pragma unroll
        for (int row = 0; row < 2; row++) {
            coming[row].scale = read_global<float>(scales_of[row] + group * plan.scales.row_stride);
            if constexpr (Widener::HAS_ZEROS)
                coming[row].zero = read_global<int8_t>(zeros_of[row] + group * plan.zeros.row_stride);
        }
    }
};

// Adds one unit's sums. Of each four, two are of the lane's first row, and two of its second.
template <int COUNT, class Sum, class Row>
__device__ __forceinline__ void add_scaled(float (&totals)[COUNT], const Sum (&sums)[COUNT],
                                           const Row (&rows)[2]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        totals[i] =
            fmaf(reinterpret_cast<const float &>(sums[i]), rows[i / 2 % 2].factor, totals[i]);
}
