#include "core/choice.h"

#include <math.h>

#include "core/integers.h"

// A round trip to the GPU takes some 40 microseconds, in which one core does about this much.
static const double SMALL_PRODUCT = 64.0 * 64 * 64;

// The cost model counts a multiprocessor's cycles.
static const double STEP_LATENCY = 350; // of one stage, when too few blocks hide it
static const double FILL_AND_DRAIN_STEPS = 3;
static const double LAUNCH_CYCLES = 5000;
static const double MEMORY_BYTES_PER_CYCLE = 12; // each multiprocessor's share

enum {
    MAX_VOLUNTARY_SPLITS = 256,
    MAX_SPLIT_DEPTH = 1 << 27, // kernels count the bytes of their K in 32 bits
};

static bool touches_gpu(const Problem *p) {
    return p->a.device != HOST || p->b.device != HOST || p->c.device != HOST || p->d.device != HOST;
}

static bool is_small(const Problem *problem) {
    return (double)view_size(&problem->d) * (double)problem_k(problem) <= SMALL_PRODUCT;
}

bool wants_gpu(const Problem *problem, const Options *options) {
    if (options->backends != ANY_BACKEND) return options->backends & GPU_BACKENDS;
    return options->device != HOST && (touches_gpu(problem) || !is_small(problem));
}

// The longest piece of K that `kernel` sums as the problem demands; 0 if it cannot at all.
static int64_t longest_split(const Kernel *kernel, const Arithmetic *arithmetic) {
    if (kernel_input_type(kernel, arithmetic->a) == TYPE_NONE ||
        kernel_input_type(kernel, arithmetic->b) == TYPE_NONE) {
        return 0;
    }
    const int64_t limit = kernel->backend == BACKEND_CPU ? INT64_MAX : MAX_SPLIT_DEPTH;
    const Type sum = arithmetic->sum == TYPE_U64 ? TYPE_I64 : arithmetic->sum;
    if (kernel->sum_type == sum) return limit;
    if (kernel->sum_type == TYPE_I32 && sum == TYPE_I64) {
        return smaller(limit, arithmetic_exact_int32_depth(arithmetic));
    }
    return 0;
}

static double gpu_cycles(const Choice *choice, const Problem *problem, const GpuTraits *gpu) {
    const Kernel *kernel = choice->kernel;
    const double blocks = (double)divide_up(problem_m(problem), kernel->tile_m) *
                          (double)divide_up(problem_n(problem), kernel->tile_n) *
                          (double)problem_batch(problem) * (double)choice->splits;
    const double blocks_each = ceil(blocks / gpu->multiprocessors);
    const double rounds = ceil(blocks_each / kernel->gpu.blocks_per_multiprocessor);
    const double step_work = (double)kernel->tile_m * kernel->tile_n * kernel->tile_k;
    const double step_cycles = fmax(blocks_each * step_work / kernel->rate, rounds * STEP_LATENCY);
    const double steps = (double)divide_up(choice->split_depth, kernel->tile_k);
    double cycles = (steps + FILL_AND_DRAIN_STEPS) * step_cycles;
    if (choice->splits > 1) {
        const double partial_bytes =
            (double)view_size(&problem->d) * (double)choice->splits * type_size(kernel->sum_type);
        cycles += LAUNCH_CYCLES + 2 * partial_bytes / MEMORY_BYTES_PER_CYCLE / gpu->multiprocessors;
    }
    return cycles;
}

// Returns the cycles of the best way to split K.
static double choose_splits(Choice *choice, const Problem *problem, const GpuTraits *gpu,
                            int64_t longest) {
    const int64_t k = problem_k(problem);
    const int64_t step = choice->kernel->tile_k;
    // Partial sums are added in float32, which is not the float16 sum that was asked for.
    const int64_t most = problem->arithmetic.sum == TYPE_F16 ? 1 : MAX_VOLUNTARY_SPLITS;
    double best = INFINITY;
    for (int64_t splits = 1; splits <= most; splits *= 2) {
        Choice trial = *choice;
        const int64_t even_share = round_up(larger(divide_up(k, splits), 1), step);
        trial.split_depth = smaller(even_share, longest / step * step);
        trial.splits = larger(divide_up(k, trial.split_depth), 1);
        const double cycles = gpu_cycles(&trial, problem, gpu);
        if (cycles >= best) break;
        best = cycles;
        *choice = trial;
    }
    return best;
}

static const char *reason_for(const Kernel *kernel, const Problem *problem,
                              const Options *options) {
    if (options->kernel) return "the kernel was named";
    if (options->backends == BACKEND_BIT(kernel->backend)) return "the back end was named";
    if (kernel->backend == BACKEND_WMMA) return "tensor cores take these types";
    if (kernel->backend == BACKEND_SIMT)
        return "no tensor-core kernel keeps these types' precision";
    if (options->device == HOST) return "the device was named";
    return is_small(problem) ? "the product is too small to repay a trip to a GPU"
                             : "there is no usable GPU";
}

static Status fail_without_kernel(const Problem *problem, const Options *options,
                                  const GpuTraits *gpu) {
    const Kernel *named = options->kernel;
    if (named && gpu && !kernel_runs_on(named, gpu)) {
        return fail(STATUS_UNAVAILABLE,
                    "%s needs sm_%d and %d KiB of shared memory, but this GPU is sm_%d with %d KiB",
                    named->name, named->gpu.min_architecture, named->gpu.shared_bytes >> 10,
                    gpu->architecture, gpu->shared_bytes >> 10);
    }
    const Arithmetic *types = &problem->arithmetic;
    const bool could_round = type_is_float(types->a) && type_size(types->a) > 2;
    return fail(STATUS_TYPE_ERROR,
                "backend='%s' cannot multiply %s by %s with a sum in %s; use backend='auto'%s",
                options->backend_name, type_name(problem->transposed ? types->b : types->a),
                type_name(problem->transposed ? types->a : types->b), type_name(types->sum),
                could_round ? ", or round the operands with precision='fp16'" : "");
}

static bool is_allowed(const Kernel *kernel, const Options *options, const GpuTraits *gpu) {
    const BackendSet here = gpu ? GPU_BACKENDS : BACKEND_BIT(BACKEND_CPU);
    return (options->backends & here & BACKEND_BIT(kernel->backend)) &&
           (!options->kernel || options->kernel == kernel) && kernel_runs_on(kernel, gpu);
}

Status choose_kernel(Choice *choice, const Problem *problem, const Options *options,
                     const GpuTraits *gpu) {
    choice->kernel = 0;
    double best = INFINITY;
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        const Kernel *kernel = *row;
        if (!is_allowed(kernel, options, gpu)) continue;
        // Back ends round differently, so the types alone choose among them, never the sizes.
        if (choice->kernel && choice->kernel->backend < kernel->backend) continue;
        const int64_t longest = longest_split(kernel, &problem->arithmetic);
        if (longest == 0 || (!gpu && longest < problem_k(problem))) continue;

        Choice trial = {.kernel = kernel, .splits = 1, .split_depth = problem_k(problem)};
        const double cost = gpu ? choose_splits(&trial, problem, gpu, longest) : 1 / kernel->rate;
        if (!choice->kernel || kernel->backend < choice->kernel->backend || cost < best) {
            *choice = trial;
            best = cost;
        }
    }
    if (!choice->kernel) return fail_without_kernel(problem, options, gpu);
    choice->reason = reason_for(choice->kernel, problem, options);
    return STATUS_OK;
}
