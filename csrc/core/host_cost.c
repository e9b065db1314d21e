// The constants were measured on 16 Xeon cores with a PCIe 5 link.
#include "core/host_cost.h"

#include <math.h>

#include "core/integers.h"
#include "core/thread_pool.h"

// In bytes a second. An upload is bound by the threads that fill its staging memory.
static const double STAGED_BY_ONE_THREAD = 5e9, UPLOADED = 32e9, DOWNLOADED = 50e9;

// A matrix that a batch shares counts once.
static double distinct_bytes(const View *view) {
    if (!view->data) return 0;
    double bytes = type_size(view->type);
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->strides[axis] != 0 || axis >= row_axis(view)) bytes *= (double)view->shape[axis];
    }
    return bytes;
}

static double input_bytes(const Problem *p) {
    return distinct_bytes(&p->a) + distinct_bytes(&p->b) + distinct_bytes(&p->c);
}

static double result_bytes(const View *d) { return (double)view_size(d) * type_size(d->type); }

// Work is shared only in pieces that repay calling on another thread.
static double threads_used(double seconds, int threads) {
    const double SMALLEST_SHARE = 10e-6;
    return threads_for(threads, (int64_t)fmin(seconds / SMALLEST_SHARE, MAX_THREADS));
}

double predict_cpu_seconds(const Problem *p, const Kernel *kernel, int threads) {
    const double CYCLES_A_SECOND = 1.3e9; // that go to multiply-adds
    const double MOVED_BY_ONE_THREAD = 6e9, EACH_MATRIX = 60e-9, CALLING_HELPERS = 15e-6;
    const int64_t THIN = 8; // the rows or columns below which a tile is mostly empty
    const bool is_thin = smaller(problem_m(p), problem_n(p)) <= THIN;
    const double rate = fmax(is_thin ? fmin(kernel->rate, (double)THIN) : kernel->rate, 0.5);
    const double multiplying = problem_multiply_adds(p) / rate / CYCLES_A_SECOND;
    const double moving = (input_bytes(p) + result_bytes(&p->d)) / MOVED_BY_ONE_THREAD;
    const double batch = fmax((double)problem_batch(p), 1);
    const double alone =
        (is_thin ? fmax(multiplying, moving) : multiplying + moving) + EACH_MATRIX * batch;
    const double used = threads_used(alone, threads);
    // Threads that share a matrix each pack a part that the others pack too.
    const double speedup = is_thin ? used : fmin(used, sqrt(used * batch));
    return alone / speedup + (used > 1 ? CALLING_HELPERS : 0);
}

// The kernel's own time is left out: where that matters, the CPU is far behind.
double predict_trip_seconds(const Problem *p, int threads) {
    const double LATENCY = 25e-6;
    const double bytes = input_bytes(p), staging = bytes / STAGED_BY_ONE_THREAD;
    return LATENCY + fmax(staging / threads_used(staging, threads), bytes / UPLOADED) +
           predict_download_seconds(&p->d);
}

double predict_gpu_seconds(const Problem *p, const Kernel *kernel, const Division *division,
                           const GpuTraits *gpu) {
    const double CYCLES_A_SECOND = 1.5e9;
    const int64_t EDGE = 64; // of the least work that keeps a multiprocessor busy
    // The kernel table's rates are a compute card's. The others have few float64 units.
    const int architecture = gpu->architecture;
    const bool has_float64_units = architecture == 80 || architecture == 90 || architecture == 100;
    const double slowdown = kernel->sum_type == TYPE_F64 && !has_float64_units ? 32 : 1;
    const double pieces = (double)larger(division->planes * division->cluster.k, 1);
    const double blocks = (double)divide_up(problem_m(p), EDGE) *
                          (double)divide_up(problem_n(p), EDGE) * (double)problem_real_products(p) *
                          pieces;
    const double each_block = (double)(EDGE * EDGE) * (double)problem_k(p) / pieces;
    return ceil(blocks / gpu->multiprocessors) * each_block / kernel->rate * slowdown /
           CYCLES_A_SECOND;
}

double predict_upload_seconds(const View *input) {
    return input->device == HOST ? distinct_bytes(input) / UPLOADED : 0;
}

double predict_download_seconds(const View *result) {
    return result->device == HOST ? result_bytes(result) / DOWNLOADED : 0;
}
