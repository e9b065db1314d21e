// The passes before the product of a search.
#include "gpu/kernels/nearest/rows.cuh"

namespace {

constexpr int THREADS = 256, ROWS_OF_BLOCK = THREADS / RUN_STRANDS;

// What a row is multiplied by before it is sketched.
__device__ __forceinline__ double factor_of(const SearchPass &job, const Row &row) {
    if (job.filter.metric != METRIC_COSINE) return 1;
    const ScaledSums squares = exact_sums<false, 1>(METRIC_EUCLIDEAN, {row});
    return unit_factor(-score_of(METRIC_EUCLIDEAN, squares.sums, squares.scales));
}

// A block for each operand.
__global__ void __launch_bounds__(THREADS, 1) find_centres(const __grid_constant__ SearchPass job) {
    __shared__ double factors[ROWS_OF_BLOCK], of_warps[THREADS / WARP][SPREADS];
    const Role role = Role(blockIdx.x);
    const auto sample = [&](int i) {
        return Row(job, role, sampled_row(i, job.counts[role]), i < CENTRE_SAMPLES);
    };
    const double factor = factor_of(job, sample(threadIdx.x / RUN_STRANDS));
    if (own_strand() == 0) factors[threadIdx.x / RUN_STRANDS] = factor;
    __syncthreads();

    double spreads[SPREADS] = {};
    for (int64_t column = threadIdx.x; column < round_up(job.depth, RUN_LENGTH);
         column += THREADS) {
        double samples[CENTRE_SAMPLES];
#pragma unroll
        for (int i = 0; i < CENTRE_SAMPLES; i++)
            samples[i] = column < job.depth ? sample(i).element(column) * factors[i] : 0;
        job.centres[start_of_centre(role, job.depth) + column] = centre_of(samples, spreads);
    }
#pragma unroll
    for (int i = 0; i < SPREADS; i++) {
        for (int distance = 1; distance < WARP; distance *= 2)
            spreads[i] = fmax(spreads[i], __shfl_xor_sync(ALL_LANES, spreads[i], distance));
        if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP][i] = spreads[i];
    }
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (const auto &of_warp : of_warps) {
#pragma unroll
        for (int i = 0; i < SPREADS; i++) spreads[i] = fmax(spreads[i], of_warp[i]);
    }
    job.centres[role] = sketch_scale(spreads);
}

__device__ int64_t own_row() { return block_number() * ROWS_OF_BLOCK + threadIdx.x / RUN_STRANDS; }

// To a sketch, the cosine is a dot product.
template <Role ROLE, Metric METRIC>
__device__ __forceinline__ RowSums write_sketch(const SearchPass &job, const double (&scales)[2]) {
    const Row row(job, ROLE, own_row(), own_row() < job.counts[ROLE]);
    row.prefetch();
    const double factor = METRIC == METRIC_DOT ? factor_of(job, row) : 1;
    char *start = job.sketch.data + own_row() * job.sketch.row_stride;
    RowSums sums = {};
    for_each_run<1>({row}, [&](const RunValues(&runs)[1], int64_t first, bool) {
        const auto centre = [&](Role role, int i) {
            const double *run = job.centres + start_of_centre(role, job.depth) + first;
            return __ldg(reinterpret_cast<const double2 *>(run + i));
        };
        Vector<half, RUN_LENGTH> halves;
#pragma unroll
        for (int i = 0; i < RUN_LENGTH; i += 2) {
            const double2 a = centre(ROLE_A, i), b = centre(ROLE_B, i);
            const double centres[2][2] = {{a.x, b.x}, {a.y, b.y}};
#pragma unroll
            for (int j = 0; j < 2; j++) {
                halves.values[i + j] = __double2half(
                    sketch_value(METRIC, ROLE, runs[0][i + j] * factor, centres[j], scales, &sums));
            }
        }
        write_global(start + first * sizeof(half), halves);
    });
    add_strands(sums.squares);
    add_strands(sums.linear);
    add_strands(sums.magnitude);
    add_strands(sums.size);
    if (isinf(factor)) sums.squares = INFINITY;
    return sums;
}

template <Metric METRIC>
__global__ void __launch_bounds__(THREADS, 2)
    sketch_queries(const __grid_constant__ SearchPass job) {
    const double scales[] = {job.centres[ROLE_A], job.centres[ROLE_B]};
    const RowSums sums = write_sketch<ROLE_A, METRIC>(job, scales);
    if (own_row() < job.counts[ROLE_A] && own_strand() == 0)
        job.bounds[own_row()] = describe_query(&job.filter, sums, scales);
}

// A block's points are all in one set. Floats that are not negative are in the order of their bits.
__device__ __forceinline__ void record_point(const SearchPass &job, RowSums sums,
                                             const double (&scales)[2]) {
    __shared__ RowSums of_rows[ROWS_OF_BLOCK];
    if (own_strand() == 0) of_rows[threadIdx.x / RUN_STRANDS] = sums;
    __syncthreads();
    static_assert(ROWS_OF_BLOCK == WARP, "one warp does the rest");
    if (threadIdx.x >= WARP) return;
    const int64_t point = block_number() * ROWS_OF_BLOCK + threadIdx.x;
    PointError error = {};
    job.adjustments[point] = point < job.counts[ROLE_B]
                                 ? describe_point(&job.filter, of_rows[threadIdx.x], scales, &error)
                                 : NAN;
    const int length = largest_in_warp(__float_as_int(error.length)),
              slack = largest_in_warp(__float_as_int(error.slack));
    if (threadIdx.x > 0) return;
    PointError &of_set = job.errors[point / POINTS_PER_ERROR];
    atomicMax(reinterpret_cast<int *>(&of_set.length), length);
    atomicMax(reinterpret_cast<int *>(&of_set.slack), slack);
}

template <Metric METRIC>
__global__ void __launch_bounds__(THREADS, 2)
    sketch_points(const __grid_constant__ SearchPass job) {
    const double scales[] = {job.centres[ROLE_A], job.centres[ROLE_B]};
    record_point(job, write_sketch<ROLE_B, METRIC>(job, scales), scales);
}

__global__ void __launch_bounds__(THREADS, 3)
    measure_points(const __grid_constant__ SearchPass job) {
    record_point(job, measure_in_place(Row(job, ROLE_B, own_row(), own_row() < job.counts[ROLE_B])),
                 {1, 1});
}

template <Metric METRIC> Status launch_sketch_for(const SearchPass &job, void *stream) {
    if (job.sketched == ROLE_A) {
        return launch_kernel<sketch_queries<METRIC>>(
            {ceil_div(job.counts[ROLE_A], ROWS_OF_BLOCK), THREADS}, stream, job);
    }
    const Geometry geometry = {round_up(job.counts[ROLE_B], POINTS_PER_ERROR) / ROWS_OF_BLOCK,
                               THREADS};
    return job.filter.has_sketches ? launch_kernel<sketch_points<METRIC>>(geometry, stream, job)
                                   : launch_kernel<measure_points>(geometry, stream, job);
}

} // namespace

Status launch_centre(const SearchPass *job, void *stream) {
    return launch_kernel<find_centres>({2, THREADS}, stream, *job);
}

Status launch_sketch(const SearchPass *job, void *stream) {
    return job->filter.metric == METRIC_EUCLIDEAN
               ? launch_sketch_for<METRIC_EUCLIDEAN>(*job, stream)
               : launch_sketch_for<METRIC_DOT>(*job, stream);
}
