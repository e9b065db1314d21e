// The constants were measured on 16 Xeon cores with a PCIe 5 link, and are the most that a link
// gives.
#include "select/host_cost.h"

#include <math.h>

#include "base/integers.h"
#include "host/thread_pool.h"
#include "select/architecture.h"
#include "select/card.h"

// In bytes a second. An upload is bound by the threads that fill its staging memory.
static const double STAGED_BY_ONE_THREAD = 5e9, UPLOADED = 32e9, DOWNLOADED = 50e9;

static double link_rate(double most, const GpuTraits *gpu) {
    const double PAYLOAD = 0.8;
    return gpu ? fmin(most, PAYLOAD * 1e6 * gpu->link_megabytes) : most;
}

// A matrix that a batch shares counts once.
static double distinct_bytes(const View *view) {
    if (!view->data) return 0;
    double bytes = type_size(view->type);
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->strides[axis] != 0 || axis >= row_axis(view)) bytes *= (double)view->shape[axis];
    }
    return bytes;
}

static double input_bytes(const Problem *p, double share_of_b) {
    const int weights = problem_is_symmetric(p) ? 0 : 1 + problem_has_gate(p);
    return distinct_bytes(&p->a) + share_of_b * weights * distinct_bytes(&p->b) +
           distinct_bytes(&p->c);
}

static double result_bytes(const View *d) { return (double)view_size(d) * type_size(d->type); }

// Work is shared only in pieces that repay calling on another thread.
static double threads_used(double seconds, int threads) {
    const double SMALLEST_SHARE = 10e-6;
    return threads_for(threads, (int64_t)fmin(seconds / SMALLEST_SHARE, MAX_THREADS));
}

double predict_cpu_seconds(const Problem *p, const Kernel *kernel, int threads) {
    const double CYCLES_A_SECOND = 1.3e9; // that go to multiply-adds
    const double MOVED_BY_ONE_THREAD = 6e9, CALLING_HELPERS = 15e-6;
    // A kernel for small matrices takes a run of them at a time; its figure is from an EPYC.
    const double each_matrix = kernel->cpu.multiply_small ? 10e-9 : 60e-9;
    const int64_t THIN = 8; // the rows or columns below which a tile is mostly empty
    const bool is_thin = min(problem_m(p), problem_n(p)) <= THIN;
    const double rate = fmax(is_thin ? fmin(kernel->rate, (double)THIN) : kernel->rate, 0.5);
    const double multiplying = problem_multiply_adds(p) / rate / CYCLES_A_SECOND;
    // Unlike a GPU's uploads, it reads no weight of an expert that has no rows.
    const double in_use = p->ragged.axis == RAGGED_ROWS
                              ? fmin((double)problem_m(p) / (double)problem_experts(p), 1)
                              : 1;
    const double moving = (input_bytes(p, in_use) + result_bytes(&p->d)) / MOVED_BY_ONE_THREAD;
    const double batch = fmax((double)problem_batch(p), 1);
    const double alone =
        (is_thin ? fmax(multiplying, moving) : multiplying + moving) + each_matrix * batch;
    const double used = threads_used(alone, threads);
    // Threads that share a matrix each pack a part that the others pack too, which a large one
    // hides.
    const double blocks = batch * fmax((double)min(problem_m(p), problem_n(p)) / 512, 1);
    const double speedup = is_thin ? used : fmin(used, sqrt(used * blocks));
    return alone / speedup + (used > 1 ? CALLING_HELPERS : 0);
}

// From the card's peak alone, as it matters only where the card is slow at the type.
static double least_kernel_seconds(const Problem *p, const GpuTraits *gpu) {
    const double ACHIEVED = 0.8, LEAST_GAIN_OF_TENSOR_CORES = 4;
    const Arithmetic *types = &p->arithmetic;
    const bool is_narrow =
        type_size(types->a) <= 2 && type_size(types->b) <= 2 && types->sum != TYPE_F64;
    const double gain = is_narrow && !gpu->lacks_tensor_cores ? LEAST_GAIN_OF_TENSOR_CORES : 1;
    const double rate = ACHIEVED * gain * ordinary_rate(gpu, types->sum) * gpu->multiprocessors;
    return problem_multiply_adds(p) / (rate * 1e6 * gpu->megahertz);
}

// Through staging memory, which the host's threads fill or empty.
static double transfer_seconds(double bytes, double bytes_a_second, int threads) {
    const double staging = bytes / STAGED_BY_ONE_THREAD;
    return fmax(staging / threads_used(staging, threads), bytes / bytes_a_second);
}

double predict_trip_seconds(const Problem *p, int threads, const GpuTraits *gpu) {
    const double LATENCY = 25e-6;
    const double moving =
        transfer_seconds(input_bytes(p, 1), link_rate(UPLOADED, gpu), threads) +
        transfer_seconds(result_bytes(&p->d), link_rate(DOWNLOADED, gpu), threads);
    return LATENCY + fmax(moving, gpu ? least_kernel_seconds(p, gpu) : 0);
}

double predict_gpu_seconds(const Problem *p, const Kernel *kernel, const Partition *partition,
                           const GpuTraits *gpu) {
    const double CYCLES_A_SECOND = 1.5e9; // that power allows
    const int64_t EDGE = 64;              // of the least work that keeps a multiprocessor busy
    // The kernel table's rates are a compute card's.
    const bool is_ordinary = kernel->sum_type == TYPE_F64 || gpu->lacks_tensor_cores;
    const double rate =
        fmin(kernel->rate, is_ordinary ? ordinary_rate(gpu, kernel->sum_type) : INFINITY);
    const double shares_of_k = (double)max(partition->slices * partition->cluster.k, 1);
    const double blocks = (double)ceil_div(problem_m(p), EDGE) *
                          (double)ceil_div(problem_n(p), EDGE) * (double)problem_real_products(p) *
                          shares_of_k;
    const bool has_tiles = !kernel->gpu.architecture->deepest_slice;
    const int64_t sums =
        has_tiles ? EDGE * EDGE : min(problem_m(p), EDGE) * min(problem_n(p), EDGE);
    const double each_block = (double)sums * problem_terms(p) / shares_of_k;
    return ceil(blocks / gpu->multiprocessors) * each_block / rate /
           fmin(CYCLES_A_SECOND, 1e6 * gpu->megahertz);
}

double predict_upload_seconds(const View *input, const GpuTraits *gpu) {
    return input->device == HOST ? distinct_bytes(input) / link_rate(UPLOADED, gpu) : 0;
}

double predict_download_seconds(const View *result, const GpuTraits *gpu) {
    return result->device == HOST ? result_bytes(result) / link_rate(DOWNLOADED, gpu) : 0;
}
