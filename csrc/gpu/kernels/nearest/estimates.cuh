// What the kernels that select a query's neighbours read and write.
#pragma once

#include "gpu/kernels/nearest/rows.cuh"

// One query's. Plain sums are bins of one point.
template <bool HAS_BINS> class Estimates {
  public:
    static constexpr int IN_VECTOR = HAS_BINS ? 2 : 4;
    const int count;

    __device__ Estimates(const SearchPass &job, int64_t query)
        : count(job.bins), job(job), start(job.estimates.data + query * job.estimates.row_stride) {}

    __device__ int point(int bin, int position) const {
        return HAS_BINS ? point_in_bin(bin, job.bin_size, position) : bin;
    }

    __device__ int best_position(float best) const {
        return __float_as_int(best) & (job.bin_size - 1);
    }

    __device__ BinTop top(int bin) const {
        if constexpr (!HAS_BINS)
            return of_sum(read_global<float>(start + bin * sizeof(float)), job.adjustments[bin]);
        const float2 pair = read_global<float2>(start + bin * sizeof(BinTop));
        return {pair.x, pair.y};
    }

    // A whole vector of them, which may reach into the row's padding.
    __device__ Vector<BinTop, IN_VECTOR> tops(int first) const {
        if constexpr (HAS_BINS) {
            return read_global<Vector<BinTop, IN_VECTOR>>(start + first * sizeof(BinTop));
        } else {
            const auto sums = read_global<Quad<float>>(start + first * sizeof(float)),
                       adjustments =
                           *reinterpret_cast<const Quad<float> *>(job.adjustments + first);
            Vector<BinTop, IN_VECTOR> all;
#pragma unroll
            for (int i = 0; i < QUAD; i++)
                all.values[i] = of_sum(sums.values[i], adjustments.values[i]);
            return all;
        }
    }

    __device__ PointError error(int bin) const {
        const unsigned set = unsigned(bin) * (HAS_BINS ? job.bin_size : 1) / POINTS_PER_ERROR;
        const float2 pair = reinterpret_cast<const float2 *>(job.errors)[set];
        return {pair.x, pair.y};
    }

  private:
    const SearchPass &job;
    const char *start;

    // A NaN is left out, as in a bin.
    __device__ BinTop of_sum(float bits, float adjustment) const {
        const float sum = job.estimates.type == TYPE_I32 ? float(__float_as_int(bits)) : bits;
        return {fmaxf(job.filter.multiplies ? sum * adjustment : sum + adjustment, -INFINITY),
                -INFINITY};
    }
};

// Its position makes a bin's best a little smaller or larger.
__device__ __forceinline__ float largest_of(BinTop top) { return fmaxf(top.best, top.runner_up); }

__device__ __forceinline__ QueryBounds bounds_in_place(const SearchPass &job, RowSums sums) {
    const double scales[] = {1, 1};
    return describe_query(&job.filter, sums, scales);
}

// Each is for number `i` of a query's neighbours. Before the last chunk, they may be in any order
// that suits the kernel, since all of a query's chunks have the same one.
__device__ __forceinline__ Neighbour load_neighbour(const SearchPass &job, int64_t query,
                                                    int64_t i) {
    return job.first_point > 0 ? job.heaps[query * job.heap_pitch + i] : nobody();
}

__device__ __forceinline__ void store_neighbour(const SearchPass &job, int64_t query, int64_t i,
                                                Neighbour neighbour) {
    const int64_t at = query * job.neighbours + i;
    if (!job.values.data) {
        job.heaps[query * job.heap_pitch + i] = neighbour;
        return;
    }
    reinterpret_cast<int64_t *>(job.indices.data)[at] = neighbour.index;
    const double value = value_of_score(job.filter.metric, neighbour.score);
    if (job.values.type == TYPE_F64) {
        reinterpret_cast<double *>(job.values.data)[at] = value;
    } else {
        reinterpret_cast<float *>(job.values.data)[at] = isnan(value) ? NAN : float(value);
    }
}
