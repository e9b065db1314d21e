// The passes before the product of a search.
#include "gpu/kernels/nearest/rows.cuh"

namespace {

constexpr int THREADS = 256, ROWS_OF_BLOCK = THREADS / RUN_STRANDS;

// A block for each operand.
__global__ void __launch_bounds__(THREADS) find_centres(const __grid_constant__ SearchPass job) {
    __shared__ double factors[CENTRE_SAMPLES], of_warps[THREADS / WARP][SPREADS];
    const Role role = Role(blockIdx.x);
    const auto sample = [&](int i) { return Row(job, role, sampled_row(i, job.counts[role])); };
    if (const int own = threadIdx.x / RUN_STRANDS; own < CENTRE_SAMPLES) {
        const double factor = factor_of(job, sample(own));
        if (Strands::own() == 0) factors[own] = factor;
    }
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

template <Role ROLE>
__device__ __forceinline__ RowSums write_sketch(const SearchPass &job, int64_t index,
                                                const double (&scales)[2]) {
    char *start = job.sketch.data + index * job.sketch.row_stride;
    return sketch_row<ROLE>(job, Row(job, ROLE, index), scales,
                            [&](const RunValues &run, int64_t first) {
                                Vector<half, RUN_LENGTH> halves;
#pragma unroll
                                for (int i = 0; i < RUN_LENGTH; i++)
                                    halves.values[i] = __double2half(run[i]);
                                write_global(start + first * sizeof(half), halves);
                            });
}

__device__ int64_t own_row() { return block_number() * ROWS_OF_BLOCK + threadIdx.x / RUN_STRANDS; }

__global__ void __launch_bounds__(THREADS) sketch_queries(const __grid_constant__ SearchPass job) {
    if (own_row() >= job.counts[ROLE_A]) return;
    double scales[2];
    read_scales(job, scales);
    Row(job, ROLE_A, own_row()).prefetch();
    write_sketch<ROLE_A>(job, own_row(), scales);
}

// Floats that are not negative are in the order of their bits.
__device__ void raise_to_largest_in_warp(float *largest, float value) {
    const int bits = largest_in_warp(__float_as_int(value));
    if (threadIdx.x % WARP == 0 && bits > 0) atomicMax(reinterpret_cast<int *>(largest), bits);
}

template <bool HAS_SKETCHES>
__global__ void __launch_bounds__(THREADS) describe_points(const __grid_constant__ SearchPass job) {
    const int64_t index = own_row();
    float adjustment = NAN;
    PointError error = {};
    if (index < job.counts[ROLE_B]) {
        const Row row(job, ROLE_B, index);
        row.prefetch();
        double scales[2] = {1, 1};
        if constexpr (HAS_SKETCHES) read_scales(job, scales);
        const RowSums sums =
            HAS_SKETCHES ? write_sketch<ROLE_B>(job, index, scales) : measure_in_place(job, row);
        adjustment = describe_point(&job.filter, sums, scales, &error);
    }
    if (Strands::own() == 0) job.adjustments[index] = adjustment;
    PointError &of_set = job.errors[index / POINTS_PER_ERROR];
    raise_to_largest_in_warp(&of_set.length, error.length);
    raise_to_largest_in_warp(&of_set.slack, error.slack);
}

} // namespace

Status launch_centre(const SearchPass *job, void *stream) {
    return launch_kernel<find_centres>({2, THREADS}, stream, *job);
}

Status launch_sketch(const SearchPass *job, void *stream) {
    const int64_t rows = job->counts[job->sketched];
    if (job->sketched == ROLE_A)
        return launch_kernel<sketch_queries>({ceil_div(rows, ROWS_OF_BLOCK), THREADS}, stream,
                                             *job);
    const Geometry geometry = {round_up(rows, POINTS_PER_ERROR) / ROWS_OF_BLOCK, THREADS};
    return job->filter.has_sketches ? launch_kernel<describe_points<true>>(geometry, stream, *job)
                                    : launch_kernel<describe_points<false>>(geometry, stream, *job);
}
