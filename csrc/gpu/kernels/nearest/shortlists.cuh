// Selects a few neighbours for each of many queries. A thread shortlists one query's best
// estimates, and its warp scores them. That settles most queries. The warp then goes through the
// estimates of each query where another point may still be nearer.
#pragma once

#include "gpu/kernels/nearest/estimates.cuh"

constexpr int SHORTLIST_THREADS = 128, LONGEST_SHORTLIST = 16;

struct Shortlisted {
    float estimate;
    int bin;
};

// Of each thread's heap and shortlist. It is odd, so that they start in different banks.
__host__ __device__ inline int shortlist_pitch(const SearchPass &job) { return job.neighbours | 1; }

inline int shortlist_shared_bytes(const SearchPass &job) {
    return SHORTLIST_THREADS * shortlist_pitch(job) * (sizeof(Neighbour) + sizeof(Shortlisted));
}

// In shared memory, which spares the registers, and where the rest of the warp sees it.
struct QueryState {
    QueryBounds bounds;
    Bar bar;
};

template <bool HAS_BINS> class ShortlistSelection {
  public:
    __device__ __forceinline__ ShortlistSelection(const SearchPass &job, Neighbour *memory,
                                                  QueryState *all_states)
        : job(job), count(job.neighbours), lane(threadIdx.x % WARP),
          first_query(block_number() * SHORTLIST_THREADS + threadIdx.x - lane),
          has_query(first_query + lane < job.counts[ROLE_A]),
          states(all_states + threadIdx.x - lane), bounds(states[lane].bounds),
          bar(states[lane].bar), heaps(memory + (threadIdx.x - lane) * shortlist_pitch(job)),
          shortlist(
              reinterpret_cast<Shortlisted *>(memory + SHORTLIST_THREADS * shortlist_pitch(job)) +
              threadIdx.x * shortlist_pitch(job)) {}

    __device__ __forceinline__ void run() {
        const int64_t query = min(first_query + lane, job.counts[ROLE_A] - 1);
        Row(job, ROLE_A, query).prefetch(0, 1);
        const Estimates<HAS_BINS> estimates(job, query);
        Neighbour *heap = heap_of(lane);
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            heap[i] = has_query ? load_neighbour(job, query, i) : nobody();
            shortlist[i] = {-INFINITY, 0};
        }
        const PointError error = largest_error();
        const float others = make_shortlist(estimates);
        score_shortlist(estimates, query, error);
        const bool is_open =
            has_query && job.first_point < bar.end && may_pass(&bar, others, error);
        __syncwarp();
#pragma unroll 1
        for (unsigned open = __ballot_sync(ALL_LANES, is_open); open; open &= open - 1)
            settle(__ffs(open) - 1);

        if (job.values.data) heap_sort(heap, count);
#pragma unroll 1
        for (int i = 0; i < count && has_query; i++) store_neighbour(job, query, i, heap[i]);
    }

  private:
    const SearchPass &job;
    int count, lane;
    int64_t first_query; // of the warp
    bool has_query;
    QueryState *states; // of the warp, as are the heaps
    QueryBounds &bounds;
    Bar &bar;
    Neighbour *heaps;
    Shortlisted *shortlist;

    __device__ Neighbour *heap_of(int owner) const { return heaps + owner * shortlist_pitch(job); }

    __device__ void raise_bar() { bar = bar_of(&job.filter, &bounds, heap_of(lane)[0]); }

    __device__ __forceinline__ PointError largest_error() const {
        PointError largest = {};
#pragma unroll 1
        for (int set = lane; set * POINTS_PER_ERROR < job.counts[ROLE_B]; set += WARP)
            largest = larger_error(largest, job.errors[set]);
        return {__int_as_float(largest_in_warp(__float_as_int(largest.length))),
                __int_as_float(largest_in_warp(__float_as_int(largest.slack)))};
    }

    // Returns the largest estimate that is not on it.
    __device__ __forceinline__ float make_shortlist(const Estimates<HAS_BINS> &estimates) const {
        constexpr int IN_VECTOR = Estimates<HAS_BINS>::IN_VECTOR, AT_ONCE = 16 / IN_VECTOR;
        float least = -INFINITY, others = -INFINITY;
        const auto offer = [&](int bin, BinTop top) {
            others = fmaxf(others, fmaxf(top.runner_up, fminf(top.best, least)));
            if (!(top.best > least)) return;
            int at = count - 1;
#pragma unroll 1
            for (; at > 0 && shortlist[at - 1].estimate < top.best; at--)
                shortlist[at] = shortlist[at - 1];
            shortlist[at] = {top.best, bin};
            least = shortlist[count - 1].estimate;
        };
#pragma unroll 1
        for (int first = 0; first < estimates.count; first += AT_ONCE * IN_VECTOR) {
            Vector<BinTop, IN_VECTOR> tops[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const int bin = first + i * IN_VECTOR;
                tops[i] = estimates.tops(bin < estimates.count ? bin : first);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE * IN_VECTOR; i++) {
                if (first + i < estimates.count)
                    offer(first + i, tops[i / IN_VECTOR].values[i % IN_VECTOR]);
            }
        }
        return others;
    }

    // Each lane gets the sums of its own pair, if it wants them. Its set of strands makes them.
    template <bool MEASURES>
    __device__ __forceinline__ ScaledSums sum_pairs(int owner, int point, bool is_wanted) const {
        const int first_lane = lane - own_strand();
        Row(job, ROLE_B, point, is_wanted).prefetch(0, 1);
        ScaledSums own = {};
#pragma unroll 1
        for (uint8_t left = __ballot_sync(ALL_LANES, is_wanted) >> first_lane;
             __any_sync(ALL_LANES, left); left &= left - 1) {
            const int from = first_lane + __ffs(left) - 1;
            const ScaledSums pair = exact_sums<MEASURES, 2>(
                job.filter.metric,
                {Row(job, ROLE_A, first_query + __shfl_sync(ALL_LANES, owner, from), left),
                 Row(job, ROLE_B, __shfl_sync(ALL_LANES, point, from), left)});
            if (lane == from) own = pair;
        }
        return own;
    }

    __device__ Neighbour neighbour_of(const ScaledSums &pair, int point) const {
        return {score_of(job.filter.metric, pair.sums, pair.scales), job.first_point + point};
    }

    // A query that has no sketch is measured as its first point is scored, to save a pass over it.
    __device__ __forceinline__ void score_shortlist(const Estimates<HAS_BINS> &estimates,
                                                    int64_t query, PointError error) {
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            const Shortlisted own = shortlist[i];
            const int point = estimates.point(own.bin, estimates.best_position(own.estimate));
            const bool exists = own.estimate > -INFINITY && point < job.counts[ROLE_B];
            const bool is_wanted =
                has_query && (i == 0 || (exists && may_pass(&bar, own.estimate, error)));
            const ScaledSums pair = sum_pairs<true>(lane, exists ? point : 0, is_wanted);
            if (i == 0)
                bounds = job.bounds ? job.bounds[query]
                                    : bounds_in_place(job, sums_in_place(pair.sums.of_query));
            if (is_wanted && exists) heap_offer(heap_of(lane), count, neighbour_of(pair, point));
            raise_bar();
        }
    }

    // Each lane may have a point for that query.
    __device__ __forceinline__ void offer_points(int owner, int point, bool is_wanted) {
        Neighbour *heap = heap_of(owner);
        const int64_t index = job.first_point + point;
        is_wanted &= point < job.counts[ROLE_B] && index < states[owner].bar.end;
#pragma unroll 1
        for (int i = 0; i < count && is_wanted; i++) is_wanted = heap[i].index != index;
        if (!__any_sync(ALL_LANES, is_wanted)) return;
        const Neighbour found = neighbour_of(sum_pairs<false>(owner, point, is_wanted), point);
#pragma unroll 1
        for (unsigned left = __ballot_sync(ALL_LANES, is_wanted && is_nearer(found, heap[0])); left;
             left &= left - 1) {
            __syncwarp();
            if (lane == __ffs(left) - 1) heap_offer(heap, count, found);
        }
        __syncwarp();
        if (lane == owner) raise_bar();
        __syncwarp();
    }

    // Each lane takes a bin. The bests come first, and then each bin that may hold another.
    __device__ __forceinline__ void settle(int owner) {
        const Estimates<HAS_BINS> estimates(job, first_query + owner);
        // Neighbouring positions go to different sets of strands.
        const int own_position = own_strand() * ROWS_OF_WARP + lane / RUN_STRANDS;
#pragma unroll 1
        for (int first = 0; first < estimates.count; first += WARP) {
            const int bin = min(first + lane, estimates.count - 1);
            const BinTop top = estimates.top(bin);
            const PointError error = estimates.error(bin);
            const auto may_hold = [&](float estimate) {
                return bin == first + lane && may_pass(&states[owner].bar, estimate, error);
            };
            int point = estimates.point(bin, estimates.best_position(top.best));
            bool is_wanted = may_hold(top.best);
#pragma unroll 1
            for (int next = 0;; next += min(job.bin_size, WARP)) { // counts those bins' points
                offer_points(owner, point, is_wanted);
                if (!HAS_BINS) break;
                const int done = next / job.bin_size;
                const unsigned left =
                    __ballot_sync(ALL_LANES, may_hold(top.runner_up) && lane >= done);
                if (!left) break;
                if (__ffs(left) - 1 != done) next = (__ffs(left) - 1) * job.bin_size;
                point = estimates.point(first + next / job.bin_size,
                                        next % job.bin_size + own_position);
                is_wanted = own_position < job.bin_size;
            }
        }
    }
};

template <bool HAS_BINS>
__global__ void __launch_bounds__(SHORTLIST_THREADS, 4)
    select_by_shortlists(const __grid_constant__ SearchPass job) {
    extern __shared__ Neighbour shortlist_memory[];
    __shared__ QueryState states[SHORTLIST_THREADS];
    ShortlistSelection<HAS_BINS>(job, shortlist_memory, states).run();
}
