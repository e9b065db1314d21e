// The two passes over an operand's lines. Measuring finds each line's scale, and makes bytes of a
// sample of its magnitudes. Reducing makes the planes of its residues.
#include "gpu/kernels/residues/element_type.cuh"
#include "gpu/kernels/residues/store.cuh"
#include "gpu/kernels/transform/packed_run.cuh"
#include "gpu/ptx/griddepcontrol.cuh"

namespace {

// A block takes some lines a step at a time, and each of its threads one run of one line.
constexpr int RUN = 8, RUNS = RESIDUE_STEP / RUN, LINES = 16, THREADS = LINES * RUNS;
constexpr int STEPS_REDUCED_TOGETHER = 8;

using Bytes = Vector<uint32_t, RUN / 4>;

template <class Element> class Runs {
  public:
    using Run = PackedRun<typename Element::Stored, RUN>;

    int own_line, own_run; // in the block
    bool exists;           // the line
    char *scale, *bytes;   // the line's, and this run's in the first step

    // Takes the block's lines and matrix off `number`.
    __device__ Runs(const LinePass &job, int64_t number) : job(job) {
        // Where the lines lie side by side, eight of them share what a warp reads, and four runs
        // what it writes.
        const bool is_across =
            magnitude(job.values.row_stride) < magnitude(job.values.column_stride);
        const int thread = threadIdx.x;
        own_line = is_across ? thread / WARP % 2 * 8 + thread % 8 : thread / RUNS;
        own_run = is_across ? thread / (2 * WARP) * 4 + thread / 8 % 4 : thread % RUNS;
        const int64_t line = take_digit(number, ceil_div(job.shape.m, LINES)) * LINES + own_line;
        const BatchIndex matrix = BatchIndex::take(number, job.shape);
        exists = number == 0 && line < job.shape.m;
        values = matrix.element(job.values, line, own_run * RUN);
        scale = matrix.element(job.scales, line, 0);
        bytes = matrix.element(job.bytes, line, own_run * RUN);
    }

    __device__ Run read(int64_t step) const {
        const int64_t start = step * RESIDUE_STEP, stride = job.values.column_stride;
        return Run::read(values + start * stride, stride,
                         exists ? job.shape.n - start - own_run * RUN : 0);
    }

    // Calls act(i, run) for every `stride`th step. Several loads are on their way at once.
    template <class Action>
    __device__ void for_each(int64_t count, int stride, const Action &act) const {
        constexpr int AT_ONCE = 128 / sizeof(Run);
#pragma unroll 1
        for (int64_t first = 0; first < count; first += AT_ONCE) {
            Run runs[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) runs[i] = read((first + i) * stride);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                if (first + i < count) act(first + i, runs[i]);
            }
        }
    }

  private:
    const LinePass &job;
    const char *values;
};

__device__ void operator+=(LineSums &sums, const LineSums &more) {
    sums = {sums.squares + more.squares, sums.magnitudes + more.magnitudes,
            sums.nonzeros + more.nonzeros};
}

template <class Element>
__device__ void add_run(LineSums &sums, const typename Runs<Element>::Run &run) {
    typename Element::Number squares = 0, magnitudes = 0;
    int nonzeros = 0;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        bool is_nonzero = false;
#pragma unroll
        for (const auto part : run[i].values) {
            squares = fma(part, part, squares);
            magnitudes += fabs(part);
            is_nonzero |= part != 0;
        }
        nonzeros += is_nonzero;
    }
    sums += {squares, magnitudes, nonzeros};
}

// A line's sums are added in one order in every layout, so that they give the same scale.
template <class Element>
__global__ void __launch_bounds__(THREADS)
    measure_kernel(const __grid_constant__ LinePass job, const double largest_square) {
    __shared__ LineSums shares[RUNS][LINES];
    __shared__ LineScale scales[LINES];
    ptx::launch_dependents();
    const Runs<Element> runs(job, block_number());
    ptx::griddepcontrol_wait();

    LineSums sums = {};
    runs.for_each(ceil_div(job.shape.n, RESIDUE_STEP), 1,
                  [&](int64_t, const auto &run) { add_run<Element>(sums, run); });
    shares[runs.own_run][runs.own_line] = sums;
    __syncthreads();
    if (threadIdx.x < LINES) {
        sums = {};
        for (const auto &share : shares) sums += share[threadIdx.x];
        scales[threadIdx.x] = scale_of_line(sums, job.shape.n, Element::TYPE, largest_square);
    }
    __syncthreads();
    if (!runs.exists) return;
    const LineScale scale = scales[runs.own_line];
    if (runs.own_run == 0) write_global(runs.scale, scale);

    const auto factor = Element::power_of_two(scale.shift);
    const float per_unit = scale.unit > 0 ? 1 / scale.unit : 0;
    runs.for_each(job.bytes.row_stride / RESIDUE_STEP, job.sample_stride,
                  [&](int64_t step, const auto &run) {
                      Bytes bytes = {};
#pragma unroll
                      for (int i = 0; i < RUN; i++) {
                          const float x = run[i].values[0] * factor,
                                      y = run[i].values[Element::PARTS - 1] * factor;
                          const float size = Element::PARTS == 1 ? fabsf(x) : sqrtf(x * x + y * y);
                          bytes.values[i / 4] |= byte_of_magnitude(size * per_unit) << i % 4 * 8;
                      }
                      write_global(runs.bytes + step * RESIDUE_STEP, bytes);
                  });
}

struct Reducers {
    Reducer of_plane[MOST_PLANES];
};

// The words of the nearest integer, with its sign bit flipped.
__device__ Vector<uint32_t, 1> words_of(float x) {
    return {uint32_t(__float2int_rn(x)) ^ 1U << 31};
}
__device__ Vector<uint32_t, 2> words_of(double x) {
    const uint64_t bits = __double2ll_rn(x);
    return {uint32_t(bits), uint32_t(bits >> 32) ^ 1U << 31};
}

template <class Element>
__global__ void __launch_bounds__(THREADS, Element::BLOCKS)
    reduce_kernel(const __grid_constant__ LinePass job, const __grid_constant__ Reducers reducers) {
    using Number = typename Element::Number;
    constexpr int WORDS = sizeof(Number) / sizeof(uint32_t);
    ptx::launch_dependents();
    ptx::griddepcontrol_wait();
    if (!guard_holds(&job.guard)) return;
    int64_t number = block_number();
    const int64_t steps = job.bytes.row_stride / RESIDUE_STEP;
    const int64_t first =
        take_digit(number, ceil_div(steps, STEPS_REDUCED_TOGETHER)) * STEPS_REDUCED_TOGETHER;
    const Runs<Element> runs(job, number);
    if (!runs.exists) return;

    const Number factor = Element::power_of_two(read_global<LineScale>(runs.scale).shift);
    const int64_t plane_bytes = job.shape.m * job.bytes.row_stride;
#pragma unroll 1
    for (int64_t step = first; step < min(first + STEPS_REDUCED_TOGETHER, steps); step++) {
        const auto run = runs.read(step);
        Vector<uint32_t, WORDS> integers[RUN][Element::PARTS];
#pragma unroll
        for (int i = 0; i < RUN * Element::PARTS; i++) {
            const int at = i / Element::PARTS, part = i % Element::PARTS;
            integers[at][part] = words_of(run[at].values[part] * factor);
        }
        char *to = runs.bytes + step * RESIDUE_STEP;
#pragma unroll
        for (int plane = 0; plane < Element::PLANES; plane++, to += plane_bytes) {
            const Reducer &reducer = reducers.of_plane[plane];
            const auto byte = [&](int at) {
                uint32_t sum = reducer.start;
#pragma unroll
                for (int i = 0; i < Element::PARTS * WORDS; i++)
                    sum = add_byte_products(sum, integers[at][i / WORDS].values[i % WORDS],
                                            reducer.powers[i / WORDS][i % WORDS]);
                return residue_of(&reducer, sum);
            };
            write_global(to, Bytes{pack_bytes(byte(0), byte(1), byte(2), byte(3)),
                                   pack_bytes(byte(4), byte(5), byte(6), byte(7))});
        }
    }
}

int64_t count_groups_of_lines(const LinePass &job) {
    return matrix_count(job.shape) * ceil_div(job.shape.m, LINES);
}

} // namespace

Status launch_measure(const LinePass *job, void *stream) {
    return with_element_type(job->values.type, [&](auto element) {
        return launch_kernel<measure_kernel<decltype(element)>>(
            {count_groups_of_lines(*job), THREADS, 0, 1, true}, stream, *job,
            job->basis->largest_square);
    });
}

Status launch_reduce(const LinePass *job, void *stream) {
    Reducers reducers;
    memcpy(reducers.of_plane, job->basis->reducers, sizeof reducers);
    const int64_t across = ceil_div(job->bytes.row_stride / RESIDUE_STEP, STEPS_REDUCED_TOGETHER);
    return with_element_type(job->values.type, [&](auto element) {
        return launch_kernel<reduce_kernel<decltype(element)>>(
            {count_groups_of_lines(*job) * across, THREADS, 0, 1, true}, stream, *job, reducers);
    });
}
