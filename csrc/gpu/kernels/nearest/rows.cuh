// Eight neighbouring lanes, one for each strand, read a query or a point as float64. A warp's four
// sets of strands stay together, so each of these functions is for the whole warp.
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"
#include "gpu/kernels/vector.cuh"
#include "gpu/ptx/search.cuh"

using RunValues = double[RUN_LENGTH];

constexpr int ROWS_OF_WARP = WARP / RUN_STRANDS;

__device__ __forceinline__ int own_strand() { return threadIdx.x % RUN_STRANDS; }

// Every strand gets the total.
__device__ __forceinline__ void add_strands(double &sum) {
#pragma unroll
    for (int distance = 1; distance < RUN_STRANDS; distance *= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, distance);
}

// `act` gets a zero of that type, which is one from nearest_row_type.
template <class Action>
__device__ __forceinline__ void with_row_type(Type type, const Action &act) {
    if (type == TYPE_F16) return act(half());
    if (type == TYPE_F32) return act(float());
    if (type == TYPE_BF16) return act(nv_bfloat16());
    if (type == TYPE_F64) return act(double());
    if (type == TYPE_I8) return act(int8_t());
    act(uint8_t());
}

template <class T>
__device__ __forceinline__ void widen(RunValues &run, Vector<T, RUN_LENGTH> stored) {
#pragma unroll
    for (int i = 0; i < RUN_LENGTH; i++)
        run[i] = std::conditional_t<sizeof(T) == 2, float, T>(stored.values[i]);
}

struct Row {
    const Matrices &rows;
    const char *start;
    int64_t depth; // 0 if these strands have no row
    bool is_aligned;

    __device__ Row(const SearchPass &job, Role role, int64_t index, bool exists = true)
        : rows(job.rows[role]), start(rows.data + index * rows.row_stride),
          depth(exists ? job.depth : 0), is_aligned(job.are_aligned[role]) {}

    __device__ double element(int64_t column) const {
        return read_as<double>(start + column * rows.column_stride, rows.type);
    }

    template <class T> __device__ __forceinline__ auto whole_run(int64_t first) const {
        return read_global<Vector<T, RUN_LENGTH>>(start + first * sizeof(T));
    }

    // A strand has few loads in flight, so the rest should be on their way by the time it asks.
    __device__ void prefetch(int own = own_strand(), int sharers = RUN_STRANDS) const {
        constexpr int64_t MOST_BYTES = 4096;
        const int bytes = is_aligned ? min(depth * rows.column_stride, MOST_BYTES) : 0;
#pragma unroll 1
        for (int at = own * GPU_CACHE_LINE; at < bytes; at += sharers * GPU_CACHE_LINE)
            ptx::prefetch_l2(start + at);
    }

    // What lies past its end is zeros.
    __device__ __forceinline__ void load(RunValues &run, int64_t first) const {
        with_row_type(rows.type, [&](auto zero) {
            using T = decltype(zero);
            if (is_aligned && first + RUN_LENGTH <= depth) return widen(run, whole_run<T>(first));
            Vector<T, RUN_LENGTH> stored;
            const char *at = start + first * rows.column_stride;
#pragma unroll
            for (int i = 0; i < RUN_LENGTH; i++, at += rows.column_stride)
                stored.values[i] = first + i < depth ? read_global<T>(at) : zero;
            widen(run, stored);
        });
    }
};

// Calls act(runs, first, may_be_float64) with each of this strand's runs of the rows. Aligned
// rows of one type have several loads in flight.
template <int COUNT, class Action>
__device__ __forceinline__ void for_each_run(const Row (&rows)[COUNT], const Action &act) {
    constexpr int STRIDE = RUN_STRANDS * RUN_LENGTH;
    const Row &x = rows[0], &y = rows[COUNT - 1];
    int64_t first = own_strand() * RUN_LENGTH;
    RunValues runs[COUNT];
    if (x.is_aligned && y.is_aligned && x.rows.type == y.rows.type) {
        with_row_type(x.rows.type, [&](auto zero) {
            using T = decltype(zero);
            constexpr int AT_ONCE = sizeof(T) * COUNT <= 4 ? 2 : 1;
            const int64_t last = x.depth - RUN_LENGTH;
#pragma unroll 1
            while (first <= last) {
                Vector<T, RUN_LENGTH> stored[AT_ONCE][COUNT];
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++) {
                    const int64_t at = first + i * STRIDE <= last ? first + i * STRIDE : first;
#pragma unroll
                    for (int j = 0; j < COUNT; j++)
                        stored[i][j] = rows[j].template whole_run<T>(at);
                }
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++, first += STRIDE) {
                    if (i > 0 && first > last) break;
#pragma unroll
                    for (int j = 0; j < COUNT; j++) widen(runs[j], stored[i][j]);
                    act(runs, first, std::is_same_v<T, double>);
                }
            }
        });
    }
#pragma unroll 1
    for (; first < x.depth; first += STRIDE) {
#pragma unroll
        for (int j = 0; j < COUNT; j++) rows[j].load(runs[j], first);
        act(runs, first, true);
    }
}

struct ScaledSums {
    PairSums sums;
    PairScales scales;
};

// Of a query and a point, or of one row and the origin. With MEASURES, `of_query` is its sum of
// squares whatever the metric.
template <bool MEASURES = false, int COUNT>
__device__ __forceinline__ ScaledSums exact_sums(Metric metric, const Row (&rows)[COUNT]) {
    const bool is_wide = rows[0].rows.type == TYPE_F64 || rows[COUNT - 1].rows.type == TYPE_F64;
    PairScales scales = {1, 1};
    PairSums sums;
    do {
        sums = {};
        for_each_run(rows, [&](const RunValues(&runs)[COUNT], int64_t, bool may_be_float64) {
            const RunValues origin = {};
            add_run(metric, may_be_float64 ? scales : PairScales{1, 1}, runs[0],
                    COUNT > 1 ? runs[COUNT - 1] : origin, &sums);
            if (MEASURES && metric != METRIC_COSINE) {
                for (const double value : runs[0]) sums.of_query += value * value;
            }
        });
        add_strands(sums.cross);
        if (MEASURES || metric == METRIC_COSINE) add_strands(sums.of_query);
        if (metric == METRIC_COSINE) add_strands(sums.of_point);
    } while (is_wide && __any_sync(ALL_LANES, rows[0].depth > 0 && rescale(metric, sums, &scales)));
    return {sums, scales};
}

// Of a row that the product multiplies as it is.
__device__ __forceinline__ RowSums sums_in_place(double squares) {
    return {squares, 0, 0, squares};
}

__device__ __forceinline__ RowSums measure_in_place(const Row &row) {
    row.prefetch();
    double squares = 0;
    for_each_run<1>({row}, [&](const RunValues(&runs)[1], int64_t, bool) {
        for (const double value : runs[0]) squares += value * value;
    });
    add_strands(squares);
    return sums_in_place(squares);
}
