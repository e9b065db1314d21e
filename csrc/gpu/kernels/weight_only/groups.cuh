// The scales and zeros of a lane's two rows of the weight, group after group.
#pragma once

#include "gpu/kernels/divisor.cuh"
#include "gpu/kernels/weight_only/widen.cuh"
#include "gpu/ptx/cp_async.cuh"
#include "gpu/ptx/griddepcontrol.cuh"
#include "gpu/ptx/in_place.cuh"

// What the launcher works out.
struct GroupPlan {
    Matrices scales, zeros;
    Type type;
    int unit; // after which a scale is applied
    Divisor units_per_group;
    int64_t lines_per_group, last_output;
    uint32_t last_group;

    static GroupPlan of(const Launch &launch) {
        const Groups &groups = launch.groups;
        const Format &format = groups.format;
        const int unit = format.depth % WEIGHT_STEP == 0 ? WEIGHT_STEP : GROUP_UNIT;
        return {groups.scales,
                groups.zeros,
                format.type,
                unit,
                Divisor(min(format.depth / unit, INT32_MAX)),
                format.lines,
                launch.shape.n - 1,
                uint32_t((launch.k - 1) / format.depth)};
    }
};

// Stand in for absent arrays. After a load that may be skipped, ptxas would wait for it at once.
static __device__ float NO_SCALE = 1;
static __device__ int8_t NO_ZERO = 0;

// The four lanes that share those rows each load one of the next four groups, long before its use.
template <class Widener> class GroupReader {
    static constexpr int AHEAD = 4;
    static constexpr bool HAS_ZEROS = Widener::TYPE != TYPE_E4M3;

  public:
    // `output` is the warp's first. It waits for the previous kernel.
    __device__ __forceinline__ GroupReader(const GroupPlan &plan, Widener &widener,
                                           const BatchIndex &matrix, int64_t output,
                                           uint32_t first_step, int steps)
        : plan(plan), widener(widener), next_group(first_step * (WEIGHT_STEP / Widener::UNIT)) {
        units_left = -plan.units_per_group.take(next_group);
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const int64_t own = min(output + weight_row(lane, row), plan.last_output);
            const int64_t line = plan.lines_per_group == 1 ? own : own / plan.lines_per_group;
            scales_of[row] = first_of(plan.scales, matrix, line, &NO_SCALE);
            zeros_of[row] = first_of(plan.zeros, matrix, line, &NO_ZERO);
        }
        prefetch(first_step + steps);
        ptx::griddepcontrol_wait();
        load();
        choose_lowering();
    }

    // Before each unit.
    __device__ __forceinline__ void advance() {
        if (units_left-- > 0) return;
        units_left += plan.units_per_group.value;
        if (turn == 0) { // A plain move would follow the load, and so wait for it.
#pragma unroll
            for (int row = 0; row < 2; row++)
                held_scales[row] = ptx::copied(__float_as_uint(coming_scales[row]));
            if constexpr (HAS_ZEROS) held_addends = widener.addends_for(coming_zeros);
            load();
        }
#pragma unroll
        for (int row = 0; row < 2; row++)
            scales[row] = __shfl_sync(ALL_LANES, held_scales[row], turn, AHEAD);
        if constexpr (HAS_ZEROS)
            widener.addends = __shfl_sync(ALL_LANES, held_addends, turn, AHEAD);
        turn = (turn + 1) % AHEAD;
    }

    float scales[2] = {}; // of the unit at hand

    // After the last unit. The whole warp calls this.
    template <int COUNT> __device__ __forceinline__ void finish(uint32_t (&totals)[COUNT]) const {
        const float own[] = {widener.has_seen_nan(0) ? NAN : raisings[0],
                             widener.has_seen_nan(1) ? NAN : raisings[1]};
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            ptx::multiply(totals[i], own[row_of_sum(i)]);
            ptx::multiply(totals[i], Widener::SHORTFALL);
        }
    }

  private:
    const GroupPlan &plan;
    Widener &widener;
    unsigned lane = threadIdx.x % WARP, turn = 0;
    uint32_t next_group; // to be loaded
    int units_left;      // of the group at hand
    const char *scales_of[2], *zeros_of[2];
    float coming_scales[2], held_scales[2] = {}, raisings[2];
    int coming_zeros[2] = {};
    uint32_t held_addends = 0;

    __device__ __forceinline__ static const char *
    first_of(const Matrices &array, const BatchIndex &matrix, int64_t line, const void *if_absent) {
        return array.data ? matrix.of_expert(array) + line * array.column_stride
                          : static_cast<const char *>(if_absent);
    }

    // Behind all the stages' loads, one from device memory would take longer than a few steps.
    __device__ __forceinline__ void prefetch(uint32_t end_step) const {
        constexpr int GROUPS_APART = 64 / sizeof(float);
        uint32_t last = end_step * (WEIGHT_STEP / Widener::UNIT) - 1;
        plan.units_per_group.take(last);
        last = min(last, plan.last_group);
#pragma unroll 1
        for (uint32_t first = next_group + lane % AHEAD * GROUPS_APART; first < last + GROUPS_APART;
             first += AHEAD * GROUPS_APART) {
#pragma unroll
            for (int row = 0; row < 2; row++) {
                ptx::prefetch_to_l2(scales_of[row] + min(first, last) * plan.scales.row_stride);
                if (HAS_ZEROS && plan.zeros.data)
                    ptx::prefetch_to_l2(zeros_of[row] + min(first, last) * plan.zeros.row_stride);
            }
        }
    }

    __device__ __forceinline__ void load() {
        const uint32_t group = min(next_group + lane % AHEAD, plan.last_group);
        next_group += AHEAD;
#pragma unroll
        for (int row = 0; row < 2; row++) {
            coming_scales[row] =
                read_global<float>(scales_of[row] + group * plan.scales.row_stride);
            [[maybe_unused]] const char *zero = zeros_of[row] + group * plan.zeros.row_stride;
            // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number
            if constexpr (HAS_ZEROS) coming_zeros[row] = read_global<int8_t>(zero);
        }
    }

    // A row's only scale is applied at the end, but for its exponent, by which the values are
    // lowered. Among several, they are lowered just so far that no unit's sum can overflow.
    __device__ __forceinline__ void choose_lowering() {
        constexpr float FOR_A_UNIT = 0x1p-10F;
        constexpr uint32_t EXPONENT = 0x7F800000;
        float powers[2];
#pragma unroll
        for (int row = 0; row < 2; row++) {
            powers[row] = fmaxf(FOR_A_UNIT, Widener::LEAST_LOWERING);
            raisings[row] = 1 / powers[row];
            if (plan.last_group > 0) continue;
            const float scale = coming_scales[row];
            const float power = __uint_as_float(__float_as_uint(scale) & EXPONENT);
            powers[row] = fminf(fmaxf(power, Widener::LEAST_LOWERING), 1);
            raisings[row] =
                scale * __uint_as_float(2 * __float_as_uint(1) - __float_as_uint(powers[row]));
            coming_scales[row] = 1;
        }
        widener.lower_by(powers);
    }
};

template <int COUNT, class Sum>
__device__ __forceinline__ void add_unit(uint32_t (&totals)[COUNT], const Sum (&sums)[COUNT],
                                         const float (&scales)[2]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        ptx::add_scaled(totals[i], reinterpret_cast<const uint32_t &>(sums[i]),
                        scales[row_of_sum(i)]);
}
