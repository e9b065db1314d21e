// Eight neighbouring lanes, one for each strand, read a query or a point as float64.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/vector.cuh"
#include "gpu/ptx/search.cuh"

using RunValues = double[RUN_LENGTH];

struct Strands {
    __device__ static int own() { return threadIdx.x % RUN_STRANDS; }
    __device__ static unsigned lanes() { return 0xFFU << (threadIdx.x % WARP - own()); }

    // Every strand gets the total.
    __device__ static void add_up(double &sum) {
#pragma unroll
        for (int distance = 1; distance < RUN_STRANDS; distance *= 2)
            sum += __shfl_xor_sync(lanes(), sum, distance);
    }

    // Calls `act` with where each of this strand's runs starts.
    template <class Action> __device__ static void for_each_run(int64_t depth, const Action &act) {
#pragma unroll 1
        for (int64_t first = own() * RUN_LENGTH; first < depth; first += RUN_STRANDS * RUN_LENGTH)
            act(first);
    }
};

class Row {
  public:
    __device__ Row(const SearchPass &job, Role role, int64_t index)
        : rows(job.rows[role]), depth(job.depth), start(rows.data + index * rows.row_stride) {}

    __device__ double element(int64_t column) const {
        return read_as<double>(start + column * rows.column_stride, rows.type);
    }

    // What lies past its end is zeros.
    __device__ __forceinline__ void load(RunValues &run, int64_t first) const {
        if (rows.type == TYPE_F16) return load_as<half>(run, first);
        if (rows.type == TYPE_F32) return load_as<float>(run, first);
        if (rows.type == TYPE_BF16) return load_as<nv_bfloat16>(run, first);
        if (rows.type == TYPE_F64) return load_as<double>(run, first);
        if (rows.type == TYPE_I8) return load_as<int8_t>(run, first);
        load_as<uint8_t>(run, first);
    }

    // A strand waits for each of its runs in turn, so they should all be on their way by then.
    __device__ void prefetch() const {
        constexpr int64_t MOST_BYTES = 4096;
        const int bytes = min(depth * rows.column_stride, MOST_BYTES);
        if (rows.column_stride > int(sizeof(double))) return;
#pragma unroll 1
        for (int at = (Strands::own() + 1) * GPU_CACHE_LINE; at < bytes;
             at += RUN_STRANDS * GPU_CACHE_LINE)
            ptx::prefetch_l2(start + at);
    }

  private:
    const Matrices &rows;
    int64_t depth;
    const char *start;

    template <class T>
    __device__ __forceinline__ void load_as(RunValues &run, int64_t first) const {
        using Whole = Vector<T, RUN_LENGTH>;
        using Wide = std::conditional_t<sizeof(T) == 2, float, T>;
        const char *at = start + first * rows.column_stride;
        Whole whole;
        if (rows.column_stride == sizeof(T) && first + RUN_LENGTH <= depth &&
            reinterpret_cast<uintptr_t>(at) % alignof(Whole) == 0) {
            whole = read_global<Whole>(at);
        } else {
#pragma unroll
            for (int i = 0; i < RUN_LENGTH; i++, at += rows.column_stride)
                whole.values[i] = first + i < depth ? read_global<T>(at) : T(0);
        }
#pragma unroll
        for (int i = 0; i < RUN_LENGTH; i++) run[i] = Wide(whole.values[i]);
    }
};

// The exact score of two rows, each of which `load(run, first)` reads.
template <class Query, class Point>
__device__ __forceinline__ double exact_score(const SearchPass &job, Metric metric,
                                              const Query &query, const Point &point) {
    const bool may_leave_range =
        job.rows[ROLE_A].type == TYPE_F64 || job.rows[ROLE_B].type == TYPE_F64;
    PairScales scales = {1, 1};
    PairSums sums;
    do {
        sums = {};
        Strands::for_each_run(job.depth, [&](int64_t first) {
            RunValues of_query, of_point;
            point.load(of_point, first);
            query.load(of_query, first);
            add_run(metric, scales, of_query, of_point, &sums);
        });
        Strands::add_up(sums.cross);
        if (metric == METRIC_COSINE) {
            Strands::add_up(sums.of_query);
            Strands::add_up(sums.of_point);
        }
    } while (may_leave_range && rescale(metric, sums, &scales));
    return score_of(metric, sums, scales);
}

struct Origin {
    __device__ void load(RunValues &run, int64_t) const {
        for (double &value : run) value = 0;
    }
};

// What a row is multiplied by before it is sketched.
__device__ __forceinline__ double factor_of(const SearchPass &job, const Row &row) {
    if (job.filter.metric != METRIC_COSINE) return 1;
    return unit_factor(-exact_score(job, METRIC_EUCLIDEAN, row, Origin()));
}

__device__ __forceinline__ void read_scales(const SearchPass &job, double (&scales)[2]) {
    for (const Role role : {ROLE_A, ROLE_B}) scales[role] = job.centres ? job.centres[role] : 1;
}

__device__ __forceinline__ RowSums measure_in_place(const SearchPass &job, const Row &row) {
    double squares = 0;
    Strands::for_each_run(job.depth, [&](int64_t first) {
        RunValues run;
        row.load(run, first);
        for (const double value : run) squares += value * value;
    });
    Strands::add_up(squares);
    return {squares, 0, 0, squares};
}

// Calls `take` with each run of the row's sketch, and where that starts.
template <Role ROLE, class Taker>
__device__ __forceinline__ RowSums sketch_row(const SearchPass &job, const Row &row,
                                              const double (&scales)[2], const Taker &take) {
    const double factor = factor_of(job, row);
    RowSums sums = {};
    Strands::for_each_run(job.depth, [&](int64_t first) {
        RunValues run;
        row.load(run, first);
        const auto pairs_of = [&](Role role) {
            return reinterpret_cast<const double2 *>(job.centres +
                                                     start_of_centre(role, job.depth) + first);
        };
#pragma unroll
        for (int i = 0; i < RUN_LENGTH; i += 2) {
            const double2 a = pairs_of(ROLE_A)[i / 2], b = pairs_of(ROLE_B)[i / 2];
            const double centres[2][2] = {{a.x, b.x}, {a.y, b.y}};
#pragma unroll
            for (int j = 0; j < 2; j++)
                run[i + j] = sketch_value(job.filter.metric, ROLE, run[i + j] * factor, centres[j],
                                          scales, &sums);
        }
        take(run, first);
    });
    for (double *sum : {&sums.squares, &sums.linear, &sums.magnitude, &sums.size})
        Strands::add_up(*sum);
    if (isinf(factor)) sums.squares = INFINITY;
    return sums;
}
