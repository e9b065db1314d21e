// Selects for few queries, or many neighbours. A warp or a block shortlists one query's best bins,
// and scores their bests. It goes through the estimates again only for what may still be nearer.
#pragma once

#include "gpu/kernels/nearest/estimates.cuh"
#include "gpu/kernels/nearest/team.cuh"

constexpr int LARGEST_TEAM = 256;

template <int SIZE> struct TeamMemory {
    static constexpr int MOST_NEIGHBOURS = MOST_NEIGHBOURS_ON_CHIP * SIZE / LARGEST_TEAM;
    // The shortlist comes from the bests of sets of bins. With so many, few neighbours share a set.
    static constexpr int SETS_OF_NEIGHBOUR = 4, MOST_SETS = SETS_OF_NEIGHBOUR * MOST_NEIGHBOURS;

    union {
        float bests[MOST_SETS];
        // The neighbours in order, and then the points that have been offered since.
        Neighbour list[2 * MOST_NEIGHBOURS];
    };
    int queue[SIZE], queued; // of bins
    unsigned offered;
};

template <int SIZE, bool HAS_BINS> class TeamSelection {
    using Own = Team<SIZE>;
    using Memory = TeamMemory<SIZE>;
    static constexpr int SCORERS = SIZE / RUN_STRANDS, AT_ONCE = 8;

  public:
    __device__ __forceinline__ TeamSelection(const SearchPass &job, Memory &memory, int64_t query)
        : job(job), memory(memory), query(query), estimates(job, query),
          list(job.neighbours > Memory::MOST_NEIGHBOURS ? job.heaps + query * job.heap_pitch
                                                        : memory.list),
          bounds(job.bounds ? job.bounds[query]
                            : bounds_in_place(job, measure_in_place(Row(job, ROLE_A, query)))) {}

    __device__ __forceinline__ void run() {
        if (Own::member() == 0) memory.queued = memory.offered = 0;
        cut = find_cut();
#pragma unroll 1
        for (int64_t i = Own::member(); i < job.neighbours; i += SIZE)
            list[i] = load_neighbour(job, query, i);
        Own::synchronize();
#pragma unroll 1
        for (stage = SHORTLIST; stage <= (HAS_BINS ? WHOLE_BINS : OTHER_BESTS); stage++) {
            const Bar bar = own_bar();
            const float left = stage == OTHER_BESTS ? largest_below_cut : largest_runner_up;
            if (stage == SHORTLIST || Own::count(may_pass(&bar, left, largest_error))) score_bins();
        }
#pragma unroll 1
        for (int64_t i = Own::member(); i < job.neighbours; i += SIZE)
            store_neighbour(job, query, i, list[i]);
    }

  private:
    const SearchPass &job;
    Memory &memory;
    int64_t query;
    Estimates<HAS_BINS> estimates;
    Neighbour *list;
    QueryBounds bounds;
    enum { SHORTLIST, OTHER_BESTS, WHOLE_BINS };
    int stage;
    unsigned offered = 0;
    float cut; // the least estimate on the shortlist
    // Of this member's bins.
    float largest_below_cut = -INFINITY, largest_runner_up = -INFINITY;
    PointError largest_error = {};

    __device__ Neighbour farthest() const { return list[job.neighbours - 1]; }
    __device__ Bar own_bar() const { return bar_of(&job.filter, &bounds, farthest()); }

    // A load past the end repeats the first, so that all can be in flight at once.
    __device__ int bin_or_first(int first, int ahead) const {
        return first + ahead < estimates.count ? first + ahead : first;
    }

    __device__ __forceinline__ float best_of_set(int first, int stride) const {
        float best = -INFINITY;
#pragma unroll 1
        for (; first < estimates.count; first += AT_ONCE * stride) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                best = fmaxf(best, estimates.top(bin_or_first(first, i * stride)).best);
        }
        return best;
    }

    // The largest that as many sets reach as there are neighbours, found bit by bit.
    __device__ __forceinline__ float find_cut() const {
        const int sets =
            min(round_up(Memory::SETS_OF_NEIGHBOUR * job.neighbours, SIZE), Memory::MOST_SETS);
#pragma unroll 1
        for (int set = Own::member(); set < sets; set += SIZE)
            memory.bests[set] = best_of_set(set, sets);
        const auto as_float = [](uint32_t rank) {
            return __uint_as_float(rank >> 31 ? rank ^ 1U << 31 : ~rank);
        };
        uint32_t rank = 0;
#pragma unroll 1
        for (uint32_t bit = 1U << 31; bit >= 1 << 6; bit >>= 1) {
            int reaching = 0;
#pragma unroll 1
            for (int set = Own::member(); set < sets; set += SIZE)
                reaching += Own::count(memory.bests[set] >= as_float(rank | bit));
            if (reaching >= job.neighbours) rank |= bit;
        }
        return fmaxf(as_float(rank), -INFINITY); // the lowest ranks are NaNs
    }

    // Of this member's bins for this stage, from `first` on. Returns one past them all if none may.
    __device__ __forceinline__ int next_that_may_pass(int first) {
        const Bar bar = own_bar();
#pragma unroll 1
        for (; first < estimates.count && job.first_point + estimates.point(first, 0) < bar.end;
             first += AT_ONCE * SIZE) {
            int found = estimates.count;
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const int bin = bin_or_first(first, i * SIZE);
                const BinTop top = estimates.top(bin);
                const PointError error = estimates.error(bin);
                const bool is_shortlisted = largest_of(top) >= cut;
                if (!is_shortlisted) largest_below_cut = fmaxf(largest_below_cut, largest_of(top));
                largest_runner_up = fmaxf(largest_runner_up, top.runner_up);
                largest_error = larger_error(largest_error, error);
                const bool is_due = stage == WHOLE_BINS || is_shortlisted == (stage == SHORTLIST);
                if (is_due &&
                    may_pass(&bar, stage == WHOLE_BINS ? top.runner_up : largest_of(top), error))
                    found = min(found, bin);
            }
            if (found < estimates.count) return found;
        }
        return estimates.count;
    }

    __device__ __forceinline__ void take_offers() {
        if (offered == 0) return;
        if (Own::member() == 0) memory.offered = 0;
        sort_in_team<SIZE>(list, job.neighbours + offered);
        offered = 0;
    }

    __device__ __forceinline__ void score_bins() {
#pragma unroll 1
        for (int bin = Own::member();; bin += SIZE) {
            bin = next_that_may_pass(bin);
            const int queued = Own::count(bin < estimates.count);
            if (queued == 0) return take_offers();
            if (bin < estimates.count) memory.queue[atomicAdd(&memory.queued, 1)] = bin;
            Own::synchronize();
            score_queue(queued);
        }
    }

    // Returns one past them all if it need not be scored.
    __device__ __forceinline__ int queued_point(int number) const {
        const bool takes_others = stage == WHOLE_BINS; // the best has had its turn
        const int bin = memory.queue[takes_others ? number / job.bin_size : number];
        const int best = estimates.best_position(estimates.top(bin).best),
                  position = takes_others ? number % job.bin_size : best;
        const int point = estimates.point(bin, position);
        const bool may_win = is_nearer({bounds.ceiling, job.first_point + point}, farthest());
        return may_win && (!takes_others || position != best) ? point : INT32_MAX;
    }

    __device__ __forceinline__ void score_queue(int bins) {
        const int all = stage == WHOLE_BINS ? bins * job.bin_size : bins;
        const int scorer = Own::member() / RUN_STRANDS;
        const Metric metric = job.filter.metric;
#pragma unroll 1
        for (int number = scorer; number - scorer < all; number += SCORERS) {
            const int point = number < all ? queued_point(number) : INT32_MAX;
            const bool exists = point < job.counts[ROLE_B];
            Row(job, ROLE_B, point, exists).prefetch();
            const ScaledSums pair = exact_sums<false, 2>(
                metric, {Row(job, ROLE_A, query, exists), Row(job, ROLE_B, point, exists)});
            const Neighbour found = exists ? Neighbour{score_of(metric, pair.sums, pair.scales),
                                                       job.first_point + point}
                                           : nobody();
            const bool offers = own_strand() == 0 && is_nearer(found, farthest());
            if (offers) list[job.neighbours + atomicAdd(&memory.offered, 1)] = found;
            offered += Own::count(offers);
            if (offered + SCORERS > max(job.neighbours, 2 * SCORERS)) take_offers();
        }
        if (Own::member() == 0) memory.queued = 0;
    }
};

template <int SIZE, bool HAS_BINS>
__global__ void __launch_bounds__(Team<SIZE>::THREADS, 512 / Team<SIZE>::THREADS)
    select_in_teams(const __grid_constant__ SearchPass job) {
    __shared__ TeamMemory<SIZE> memories[Team<SIZE>::TEAMS];
    const int team = threadIdx.x / SIZE;
    const int64_t query = block_number() * Team<SIZE>::TEAMS + team;
    if (query < job.counts[ROLE_A]) TeamSelection<SIZE, HAS_BINS>(job, memories[team], query).run();
}
