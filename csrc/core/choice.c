#include "core/choice.h"

#include <math.h>
#include <string.h>

#include "core/cost.h"
#include "core/integers.h"

// A round trip to the GPU takes some 40 microseconds, in which one core does about this much.
static const double SMALL_PRODUCT = 64.0 * 64 * 64;

enum {
    MAX_VOLUNTARY_PLANES = 256,
    MAX_PLANE_DEPTH = 1 << 27, // kernels count the bytes of their K in 32 bits
    MAX_WGMMA_COUNT = 1 << 30, // and wgmma's count all coordinates and tiles in 32 bits
    REMEMBERED_CHOICES = 64,
};

static const Cluster CLUSTERS[] = {
    {1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 1, 2}, {1, 1, 4}, {1, 1, MAX_CLUSTER_SPLITS},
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
static int64_t deepest_plane(const Kernel *kernel, const Arithmetic *arithmetic) {
    if (kernel_input_type(kernel, arithmetic->a) == TYPE_NONE ||
        kernel_input_type(kernel, arithmetic->b) == TYPE_NONE) {
        return 0;
    }
    const int64_t limit = kernel->backend == BACKEND_CPU ? INT64_MAX : MAX_PLANE_DEPTH;
    const Type sum = arithmetic->sum == TYPE_U64 ? TYPE_I64 : arithmetic->sum;
    if (kernel->sum_type == sum) return limit;
    if (kernel->sum_type == TYPE_I32 && sum == TYPE_I64) {
        return smaller(limit, arithmetic_exact_int32_depth(arithmetic));
    }
    return 0;
}

typedef struct {
    Choice choice;
    double cost;
} Best;

// Returns the cost of `kernel` with about this division.
static double consider(Best *best, const Kernel *kernel, Division division, const Workload *work) {
    const int64_t unit = (int64_t)kernel->tile_k * division.cluster.k;
    const int64_t even_share = round_up(larger(divide_up(work->k, division.planes), 1), unit);
    Choice choice = {.kernel = kernel, .division = division};
    choice.plane_depth =
        smaller(even_share, deepest_plane(kernel, &work->arithmetic) / unit * unit);
    choice.division.planes = divide_up(work->k, choice.plane_depth);
    const double cost = predict_cycles(&choice, work);
    if (cost < best->cost) *best = (Best){choice, cost};
    return cost;
}

static void consider_divisions(Best *best, const Kernel *kernel, const Workload *work,
                               const Division *forced) {
    // Partial sums are added in float32, which is not the float16 sum that was asked for.
    const int64_t most_planes = work->arithmetic.sum == TYPE_F16 ? 1 : MAX_VOLUNTARY_PLANES;
    const size_t clusters =
        kernel->backend == BACKEND_WGMMA ? sizeof CLUSTERS / sizeof *CLUSTERS : 1;
    for (const Cluster *cluster = CLUSTERS; cluster < CLUSTERS + clusters; cluster++) {
        if (cluster->k > most_planes) continue;
        if (forced) {
            const bool is_possible = memcmp(cluster, &forced->cluster, sizeof *cluster) == 0 &&
                                     forced->planes > 0 && forced->planes <= most_planes;
            if (is_possible) consider(best, kernel, *forced, work);
            continue;
        }
        double previous = INFINITY;
        for (int64_t planes = 1; planes <= most_planes; planes *= 2) {
            const double cost = consider(best, kernel, (Division){*cluster, planes}, work);
            if (cost >= previous) break;
            previous = cost;
        }
    }
}

static const char *reason_for(const Kernel *kernel, const Problem *problem,
                              const Options *options) {
    if (options->kernel) return "the kernel was named";
    if (options->backends == BACKEND_BIT(kernel->backend)) return "the back end was named";
    if (BACKEND_BIT(kernel->backend) & TENSOR_CORE_BACKENDS) return "tensor cores take these types";
    if (kernel->backend == BACKEND_SIMT)
        return "no tensor-core kernel keeps these types' precision";
    if (options->device == HOST) return "the device was named";
    return is_small(problem) ? "the product is too small to repay a trip to a GPU"
                             : "there is no usable GPU";
}

static bool is_too_large(const Kernel *kernel, const Workload *work) {
    if (kernel->backend != BACKEND_WGMMA) return false;
    const int64_t tiles = divide_up(work->m, kernel->tile_m) * divide_up(work->n, kernel->tile_n);
    const int64_t planes = divide_up(work->k, deepest_plane(kernel, &work->arithmetic));
    const int64_t units = saturating_product(tiles * work->batch, planes);
    return larger(larger(work->m, work->n), larger(work->k, units)) > MAX_WGMMA_COUNT;
}

static bool is_allowed(const Kernel *kernel, const Options *options, const GpuTraits *gpu) {
    const BackendSet here = gpu ? GPU_BACKENDS : BACKEND_BIT(BACKEND_CPU);
    return (options->backends & here & BACKEND_BIT(kernel->backend)) &&
           (!options->kernel || options->kernel == kernel) && kernel_runs_on(kernel, gpu);
}

static Status fail_without_kernel(const Problem *problem, const Options *options,
                                  const GpuTraits *gpu) {
    if (options->backends == BACKEND_BIT(BACKEND_WGMMA) && gpu->architecture != 90) {
        return fail(STATUS_UNAVAILABLE, "backend='%s' needs sm_90 (Hopper), but this GPU is sm_%d",
                    options->backend_name, gpu->architecture);
    }
    const Kernel *named = options->kernel;
    if (named && gpu && !kernel_runs_on(named, gpu)) {
        return fail(STATUS_UNAVAILABLE,
                    "%s needs sm_%d and %d KiB of shared memory, but this GPU is sm_%d with %d KiB",
                    named->name, named->gpu.min_architecture, named->gpu.shared_bytes >> 10,
                    gpu->architecture, gpu->shared_bytes >> 10);
    }
    for (const Kernel *const *row = kernel_table(); gpu && *row; row++) {
        if (!is_allowed(*row, options, gpu) || !deepest_plane(*row, &problem->arithmetic)) continue;
        if (options->division) return fail(STATUS_VALUE_ERROR, "no kernel has that _division");
        return fail(
            STATUS_VALUE_ERROR,
            "backend='%s' takes M, N, K and a count of tiles up to 2^30; use backend='auto'",
            options->backend_name);
    }
    const Arithmetic *types = &problem->arithmetic;
    const bool could_round = type_is_float(types->a) && type_size(types->a) > 2;
    return fail(STATUS_TYPE_ERROR,
                "backend='%s' cannot multiply %s by %s with a sum in %s; use backend='auto'%s",
                options->backend_name, type_name(problem->transposed ? types->b : types->a),
                type_name(problem->transposed ? types->a : types->b), type_name(types->sum),
                could_round ? ", or round the operands with precision='fp16'" : "");
}

static Choice choose_for_cpu(const Problem *problem, const Options *options) {
    const int64_t k = problem_k(problem);
    Choice choice = {.division = {CLUSTERS[0], 1}, .plane_depth = k};
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if (is_allowed(*row, options, NULL) &&
            deepest_plane(*row, &problem->arithmetic) >= larger(k, 1) &&
            (!choice.kernel || (*row)->rate > choice.kernel->rate)) {
            choice.kernel = *row;
        }
    }
    return choice;
}

// Back ends and operand types round differently, so only the types choose among them, never the
// sizes: the first back end that can, with its narrowest operands.
static int rank(const Kernel *kernel) {
    return (int)kernel->backend * TYPE_COUNT + __builtin_ctz(kernel->operand_types);
}

static Choice search_for_gpu(const Workload *work, const Options *options) {
    Best best = {.cost = INFINITY};
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        const Kernel *kernel = *row;
        const int lead = best.choice.kernel ? rank(best.choice.kernel) - rank(kernel) : 1;
        if (lead < 0 || !is_allowed(kernel, options, &work->gpu)) continue;
        if (!deepest_plane(kernel, &work->arithmetic) || is_too_large(kernel, work)) continue;
        if (lead > 0) best = (Best){.cost = INFINITY};
        consider_divisions(&best, kernel, work, options->division);
    }
    return best.choice;
}

// A search takes longer than a launch, so each thread remembers its recent ones.
static Choice choose_for_gpu(const Problem *problem, const Options *options, const GpuTraits *gpu) {
    static _Thread_local struct {
        Workload work;
        BackendSet backends;
        const Kernel *named;
        Choice choice;
    } memory[REMEMBERED_CHOICES];
    const Workload work = {problem_m(problem),     problem_n(problem),  problem_k(problem),
                           problem_batch(problem), problem->arithmetic, *gpu};
    if (options->division) return search_for_gpu(&work, options);

    const uint64_t hash =
        ((((uint64_t)work.m * 31 + work.n) * 31 + work.k) * 31 + work.batch) * 31 +
        work.arithmetic.result;
    const size_t slot = hash * 0x9E3779B97F4A7C15 / (UINT64_MAX / REMEMBERED_CHOICES + 1);
    if (memcmp(&memory[slot].work, &work, sizeof work) != 0 ||
        memory[slot].backends != options->backends || memory[slot].named != options->kernel) {
        memory[slot].work = work;
        memory[slot].backends = options->backends;
        memory[slot].named = options->kernel;
        memory[slot].choice = search_for_gpu(&work, options);
    }
    return memory[slot].choice;
}

Status choose_kernel(Choice *choice, const Problem *problem, const Options *options,
                     const GpuTraits *gpu) {
    *choice = gpu ? choose_for_gpu(problem, options, gpu) : choose_for_cpu(problem, options);
    if (!choice->kernel) return fail_without_kernel(problem, options, gpu);
    choice->reason = reason_for(choice->kernel, problem, options);
    return STATUS_OK;
}
