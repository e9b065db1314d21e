// NumPy's times are about half of those on Xeon and EPYC cores, so that a doubtful product stays
// with it. None depends on a layout, or a float's last bits would. benchmarks/accelerate.py checks
// them.
#include "python/accelerate/gain.h"

#include <math.h>
#include <stdlib.h>

#include "exec/placement.h"
#include "host/thread_pool.h"
#include "select/choice.h"
#include "select/host_cost.h"

static const double TAKING_OVER = 5e-6, LEAST_GAIN = 1.3;
static const double BLAS_CALL = 40e-9, CYCLES_A_SECOND = 2.5e9;
static const double BLAS_THREADS_SHARE = 1 << 18; // multiply-adds

// NumPy has a plain loop for the other types, and for an outer product.
static bool goes_to_blas(const LoopCall *call) {
    return !type_is_integer(call->type) && call->type != TYPE_F16 && call->k > 1;
}

static double plain_loop_seconds(const LoopCall *call, double terms) {
    const double each_term = call->type == TYPE_F16 ? 2.5e-9 : 0.35e-9, each_sum = 0.6e-9;
    return (double)call->batch * (double)call->m * (double)call->n * (each_sum + terms * each_term);
}

static int compare(const void *x, const void *y) {
    return (*(const int64_t *)x > *(const int64_t *)y) -
           (*(const int64_t *)x < *(const int64_t *)y);
}

// A sum of bools ends at its first true term, so the data decides. This is the median of a few, as
// one empty row must not speak for all.
static int64_t usual_terms_of_bools(const LoopCall *call) {
    enum { SAMPLES = 9 };
    const intptr_t *steps = call->steps;
    int64_t terms[SAMPLES];
    for (int64_t i = 0; i < SAMPLES; i++) {
        const uint64_t random = (i + 1) * UINT64_C(0x9e3779b97f4a7c15);
        const int64_t matrix = (int64_t)(random >> 8) % call->batch,
                      row = (int64_t)(random >> 20) % call->m,
                      column = (int64_t)(random >> 36) % call->n;
        const char *a = call->data[0] + matrix * steps[0] + row * steps[3];
        const char *b = call->data[1] + matrix * steps[1] + column * steps[6];
        int64_t k = 0;
        while (k < call->k - 1 && !(a[k * steps[4]] && b[k * steps[5]])) k++;
        terms[i] = k + 1;
    }
    qsort(terms, SAMPLES, sizeof *terms, compare);
    return terms[SAMPLES / 2];
}

// NumPy makes one call for each matrix, so a batch of small ones has one thread.
static double blas_seconds(const LoopCall *call, const Problem *problem, const Kernel *kernel) {
    const double each = problem_multiply_adds(problem) / (double)call->batch;
    const int threads = threads_for(0, (int64_t)fmin(each / BLAS_THREADS_SHARE, MAX_THREADS));
    const double calling = call->m > 1 && call->n > 1 ? BLAS_CALL : BLAS_CALL / 3;
    return (double)call->batch * (calling + each / (kernel->rate * CYCLES_A_SECOND * threads));
}

// The core's own estimate is for floats. Integers have no kernel for small matrices, and only bytes
// have one for thin ones, so there NumPy's plain loop is the faster.
static double cpu_seconds(const Problem *p, const Kernel *kernel, int threads) {
    if (!type_is_integer(p->d.type)) return predict_cpu_seconds(p, kernel, threads);
    const double m = (double)problem_m(p), n = (double)problem_n(p), k = (double)problem_k(p);
    const bool is_read_in_place = type_size(p->d.type) == 1 && fmax(m, n) >= 64;
    const double each_matrix = 0.5e-6, each_input = is_read_in_place ? 0.15e-9 : 2e-9,
                 each_sum = p->d.type == TYPE_BOOL ? 2.2e-9 : 1.2e-9;
    const double alone =
        (double)problem_batch(p) * (each_matrix + each_input * k * (m + n) + each_sum * m * n +
                                    m * n * k / (kernel->rate * CYCLES_A_SECOND));
    const double SMALLEST_SHARE = 100e-6, MOST_THAT_SCALE = 16;
    return alone /
           sqrt(threads_for(threads, (int64_t)fmin(alone / SMALLEST_SHARE, MOST_THAT_SCALE)));
}

bool could_gain(const LoopCall *call) {
    const double LEAST_FOR_A_GPU = 1 << 25, LEAST_BOOLS_THAT_HIDE_SAMPLING = 1 << 13;
    const double sums = (double)call->batch * (double)call->m * (double)call->n;
    if (call->k == 0 || (call->type == TYPE_BOOL && sums < LEAST_BOOLS_THAT_HIDE_SAMPLING))
        return false;
    if (!goes_to_blas(call)) return plain_loop_seconds(call, (double)call->k) > 2 * TAKING_OVER;
    return (double)call->batch * BLAS_CALL > 2 * TAKING_OVER ||
           loop_multiply_adds(call) >= LEAST_FOR_A_GPU;
}

static const GpuTraits *usable_gpu(int device) {
    int count = 0;
    const bool is_usable =
        gpu_count(&count) == STATUS_OK && count > 0 && gpu_check(device) == STATUS_OK;
    return is_usable ? &gpu_description(device)->traits : NULL;
}

BackendSet backends_that_gain(const LoopCall *call, const Options *given) {
    const double terms = (double)(call->type == TYPE_BOOL ? usual_terms_of_bools(call) : call->k);
    if (!goes_to_blas(call) && plain_loop_seconds(call, terms) <= 2 * TAKING_OVER) return 0;
    Options options = {
        .backends = BACKEND_BIT(BACKEND_CPU), .precision = TYPE_NONE, .threads = given->threads};
    Problem problem;
    Choice choice;
    if (loop_describe(&problem, call, &options) != STATUS_OK) return 0;
    problem_normalize(&problem);
    if (options_settle_threads(&options) != STATUS_OK ||
        choose_kernel(&choice, &problem, &options, NULL) != STATUS_OK)
        return 0;

    const double numpy = goes_to_blas(call) ? blas_seconds(call, &problem, choice.kernel)
                                            : plain_loop_seconds(call, terms);
    const double to_beat = numpy / LEAST_GAIN - TAKING_OVER;
    if (cpu_seconds(&problem, choice.kernel, options.threads) < to_beat)
        return BACKEND_BIT(BACKEND_CPU);

    // After a product of its own, a BLAS's threads spin on the cores that a transfer needs.
    const double LEAST_THAT_STARTS_CUDA = 500e-6, LOST_TO_SPINNING = 2e-3;
    const double for_trip = to_beat - (goes_to_blas(call) ? LOST_TO_SPINNING : 0);
    if (given->device == HOST || numpy < LEAST_THAT_STARTS_CUDA ||
        predict_trip_seconds(&problem, options.threads, NULL) >= for_trip)
        return 0;
    const GpuTraits *gpu = usable_gpu(options_device(given));
    return gpu && predict_trip_seconds(&problem, options.threads, gpu) < for_trip ? GPU_BACKENDS
                                                                                  : 0;
}
