// The pass after the product of a search. A team of threads goes twice through a query's estimates:
// first for a floor under its last neighbour, and then for the points that may reach that. Those
// get their exact scores, and go into its heap.
#include "gpu/kernels/nearest/rows.cuh"

namespace {

constexpr int LARGEST_TEAM = 256, HEAP_OF_EACH_MEMBER = MOST_NEIGHBOURS_ON_CHIP / LARGEST_TEAM;

// Part of a warp, a warp or a block.
template <int SIZE> struct Team {
    static constexpr int THREADS = SIZE > WARP ? SIZE : 128, TEAMS = THREADS / SIZE;

    __device__ static int member() { return threadIdx.x % SIZE; }
    __device__ static unsigned lanes() {
        return SIZE == RUN_STRANDS ? Strands::lanes() : ALL_LANES;
    }

    __device__ static void synchronize() { SIZE > WARP ? __syncthreads() : __syncwarp(lanes()); }

    // It synchronizes too.
    __device__ static bool any(bool holds) {
        if constexpr (SIZE > WARP) return __syncthreads_or(holds);
        synchronize();
        return __any_sync(lanes(), holds);
    }
};

template <int SIZE> struct TeamMemory {
    Neighbour heap[SIZE * HEAP_OF_EACH_MEMBER], offers[SIZE / RUN_STRANDS];
    float floors[SIZE], floor;
    int queue[SIZE]; // single points from its start, and whole bins from its end
    int points, bins;
};

// One query's estimates. Plain sums are bins of one point.
template <bool HAS_BINS> struct Estimates {
    const SearchPass &job;
    const char *start;
    int count;

    __device__ int point(int bin, int position) const {
        return HAS_BINS ? point_in_bin(bin, job.bin_size, position) : bin;
    }

    __device__ BinTop top(int bin) const {
        if constexpr (HAS_BINS) {
            const float2 pair = read_global<float2>(start + bin * sizeof(BinTop));
            return {pair.x, pair.y};
        }
        const int bits = read_global<int>(start + bin * sizeof(int));
        const float sum = job.estimates.type == TYPE_I32 ? float(bits) : __int_as_float(bits);
        const float adjustment = job.adjustments[bin];
        const float estimate = job.filter.multiplies ? sum * adjustment : sum + adjustment;
        return {fmaxf(estimate, -INFINITY), -INFINITY}; // a NaN is left out, as in a bin
    }

    __device__ PointError error(int bin) const {
        const unsigned set = unsigned(bin) * job.bin_size / POINTS_PER_ERROR;
        const float2 pair = reinterpret_cast<const float2 *>(job.errors)[set];
        return {pair.x, pair.y};
    }
};

template <int SIZE, bool HAS_BINS, bool HAS_SKETCHES> class Selection {
    using Own = Team<SIZE>;
    static constexpr int SCORERS = SIZE / RUN_STRANDS;
    static constexpr int AT_ONCE = SIZE == RUN_STRANDS ? 2 : 4; // loads in flight

  public:
    __device__ __forceinline__ Selection(const SearchPass &job, TeamMemory<SIZE> &memory,
                                         int64_t query, int bins)
        : job(job), memory(memory), query(query),
          estimates{job, job.estimates.data + query * job.estimates.row_stride, bins},
          heap(job.neighbours > SIZE * HEAP_OF_EACH_MEMBER ? stored_heap() : memory.heap) {}

    __device__ __forceinline__ void run() {
        if (Own::member() == 0) ptx::prefetch_l2(estimates.start);
        describe();
        open_heap();
        const float floor = find_floor();
        for (int bin = Own::member();; bin += SIZE) {
            Bar bar = bar_of(job.filter.metric, &bounds, heap[0]);
            bar.threshold = fmaxf(bar.threshold, floor);
            bin = next_that_may_reach(bin, bar);
            if (!Own::any(bin < estimates.count)) break;
            if (bin < estimates.count) enqueue(bin, bar.threshold);
            Own::synchronize();
            score_queue();
        }
        close_heap();
    }

  private:
    const SearchPass &job;
    TeamMemory<SIZE> &memory;
    int64_t query;
    Estimates<HAS_BINS> estimates;
    Neighbour *heap;
    QueryBounds bounds;

    __device__ Neighbour *stored_heap() const { return job.heaps + query * job.neighbours; }

    __device__ __forceinline__ void describe() {
        const Row row(job, ROLE_A, query);
        row.prefetch();
        double scales[2] = {1, 1};
        if constexpr (HAS_SKETCHES) read_scales(job, scales);
        const RowSums sums =
            HAS_SKETCHES ? sketch_row<ROLE_A>(job, row, scales, [](const RunValues &, int64_t) {})
                         : measure_in_place(job, row);
        bounds = describe_query(&job.filter, sums, scales);
    }

    __device__ __forceinline__ void open_heap() {
        if (Own::member() == 0) {
            memory.points = memory.bins = 0;
            memory.floor = -INFINITY;
        }
        if (job.first_point > 0 && heap != memory.heap) return;
#pragma unroll 1
        for (int64_t i = Own::member(); i < job.neighbours; i += SIZE)
            heap[i] = job.first_point > 0 ? stored_heap()[i] : nobody();
    }

    // The least that the best point of every so many bins may score.
    __device__ __forceinline__ float floor_of(int first, int stride) const {
        float floor = -INFINITY;
#pragma unroll 1
        for (; first < estimates.count; first += AT_ONCE * stride) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const int bin = first + i * stride < estimates.count ? first + i * stride : first;
                floor = fmaxf(floor,
                              estimates.top(bin).best - margin_of(&bounds, estimates.error(bin)));
            }
        }
        return floor;
    }

    // Each member vouches for a few points that reach its floor, and enough members make up the
    // neighbours.
    __device__ __forceinline__ float find_floor() const {
        const int neighbours = min(job.neighbours, int64_t{estimates.count} + 1);
        const int each = ceil_div(neighbours, SIZE),
                  enough = each == 1 ? neighbours : (neighbours + each - 1) / each;
        float own = INFINITY;
#pragma unroll 1
        for (int i = 0; i < each; i++)
            own = fminf(own, floor_of(i * SIZE + Own::member(), each * SIZE));
        memory.floors[Own::member()] = own;
        Own::synchronize();
        int higher = 0;
#pragma unroll 8
        for (int i = 0; i < SIZE; i++)
            higher += memory.floors[i] > own || (memory.floors[i] == own && i < Own::member());
        if (higher == enough - 1) memory.floor = own;
        Own::synchronize();
        return memory.floor;
    }

    // Of this member's bins, from `first` on. Returns one past them all if none may.
    __device__ __forceinline__ int next_that_may_reach(int first, Bar bar) const {
        const int64_t end = bar.end - job.first_point;
#pragma unroll 1
        for (; first < estimates.count && estimates.point(first, 0) < end;
             first += AT_ONCE * SIZE) {
            int found = -1;
#pragma unroll
            for (int i = AT_ONCE - 1; i >= 0; i--) {
                const int bin = first + i * SIZE < estimates.count ? first + i * SIZE : first;
                if (may_reach(estimates.top(bin).best, margin_of(&bounds, estimates.error(bin)),
                              bar.threshold) &&
                    (found < 0 || bin < found))
                    found = bin;
            }
            if (found >= 0) return found;
        }
        return estimates.count;
    }

    __device__ __forceinline__ void enqueue(int bin, float threshold) const {
        const BinTop top = estimates.top(bin);
        if (HAS_BINS &&
            may_reach(top.runner_up, margin_of(&bounds, estimates.error(bin)), threshold)) {
            memory.queue[SIZE - 1 - atomicAdd(&memory.bins, 1)] = bin;
        } else {
            const int position = __float_as_int(top.best) & (job.bin_size - 1);
            memory.queue[atomicAdd(&memory.points, 1)] = estimates.point(bin, position);
        }
    }

    __device__ __forceinline__ Neighbour score(int point) const {
        const int64_t index = job.first_point + point;
        if (point >= job.counts[ROLE_B] || !is_nearer({bounds.ceiling, index}, heap[0]))
            return nobody();
        const Row row(job, ROLE_B, point);
        row.prefetch();
        return {exact_score(job, job.filter.metric, Row(job, ROLE_A, query), row), index};
    }

    __device__ __forceinline__ void score_queue() const {
        const int points = memory.points, all = points + memory.bins * job.bin_size;
        const int scorer = Own::member() / RUN_STRANDS;
#pragma unroll 1
        for (int i = scorer; i - scorer < all; i += SCORERS) {
            const int in_bins = i - points, bits = __ffs(job.bin_size) - 1;
            const int point = i >= all ? INT32_MAX
                              : i < points
                                  ? memory.queue[i]
                                  : estimates.point(memory.queue[SIZE - 1 - (in_bins >> bits)],
                                                    in_bins & (job.bin_size - 1));
            const Neighbour found = score(point);
            if (Strands::own() == 0) memory.offers[scorer] = found;
            if (!Own::any(is_nearer(found, heap[0]))) continue;
#pragma unroll 1
            for (int j = 0; j < SCORERS && Own::member() == 0; j++)
                heap_offer(heap, job.neighbours, memory.offers[j]);
            Own::synchronize();
        }
        if (Own::member() == 0) memory.points = memory.bins = 0;
    }

    __device__ __forceinline__ void close_heap() const {
        if (job.values.data) {
            if (Own::member() == 0) heap_sort(heap, job.neighbours);
            Own::synchronize();
        } else if (heap != memory.heap) {
            return;
        }
#pragma unroll 1
        for (int64_t i = Own::member(); i < job.neighbours; i += SIZE) {
            const int64_t at = query * job.neighbours + i;
            const double value = value_of_score(job.filter.metric, heap[i].score);
            if (!job.values.data) {
                job.heaps[at] = heap[i];
                continue;
            }
            reinterpret_cast<int64_t *>(job.indices.data)[at] = heap[i].index;
            if (job.values.type == TYPE_F64) {
                reinterpret_cast<double *>(job.values.data)[at] = value;
            } else {
                reinterpret_cast<float *>(job.values.data)[at] = isnan(value) ? NAN : float(value);
            }
        }
    }
};

template <int SIZE, bool HAS_BINS, bool HAS_SKETCHES>
__global__ void __launch_bounds__(Team<SIZE>::THREADS, 512 / Team<SIZE>::THREADS)
    select_nearest(const __grid_constant__ SearchPass job, int bins) {
    __shared__ TeamMemory<SIZE> memories[Team<SIZE>::TEAMS];
    const int team = threadIdx.x / SIZE;
    const int64_t query = block_number() * Team<SIZE>::TEAMS + team;
    if (query < job.counts[ROLE_A])
        Selection<SIZE, HAS_BINS, HAS_SKETCHES>(job, memories[team], query, bins).run();
}

template <int SIZE> Status launch_teams(const SearchPass &job, int bins, void *stream) {
    const Geometry geometry = {ceil_div(job.counts[ROLE_A], Team<SIZE>::TEAMS),
                               Team<SIZE>::THREADS};
    const bool has_sketches = job.filter.has_sketches;
    const auto launch =
        job.bin_size > 1 ? has_sketches
                               ? launch_kernel<select_nearest<SIZE, true, true>, SearchPass, int>
                               : launch_kernel<select_nearest<SIZE, true, false>, SearchPass, int>
        : has_sketches   ? launch_kernel<select_nearest<SIZE, false, true>, SearchPass, int>
                         : launch_kernel<select_nearest<SIZE, false, false>, SearchPass, int>;
    return launch(geometry, stream, job, bins);
}

} // namespace

// Small teams waste the least, if there are queries enough to keep the GPU busy.
Status launch_select(const SearchPass *job, void *stream) {
    constexpr int64_t MANY_QUERIES = 2048;
    const int64_t points = job->counts[ROLE_B], neighbours = job->neighbours;
    const int bins =
        job->bin_size > 1 ? round_up(points, POINTS_PER_ERROR) / job->bin_size : points;
    const bool has_many = job->counts[ROLE_A] >= MANY_QUERIES;
    if (neighbours <= RUN_STRANDS / 2 && bins <= 128 && has_many)
        return launch_teams<RUN_STRANDS>(*job, bins, stream);
    if (neighbours <= WARP * HEAP_OF_EACH_MEMBER && has_many)
        return launch_teams<WARP>(*job, bins, stream);
    return launch_teams<LARGEST_TEAM>(*job, bins, stream);
}
