#include "select/choice.h"

#include <string.h>

#include "select/host_cost.h"
#include "select/search.h"

static const Kernel *fastest_cpu_kernel(const Problem *problem, const Options *options) {
    const Kernel *fastest = NULL;
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if (options_allow(options, *row, NULL) && (!fastest || (*row)->rate > fastest->rate) &&
            arithmetic_deepest_slice(&problem->arithmetic, *row) > 0) {
            fastest = *row;
        }
    }
    return fastest;
}

// Walking the table takes as long as a tiny product, so each thread remembers its last answer.
static Choice choose_for_cpu(const Problem *problem, const Options *options) {
    static _Thread_local struct {
        Arithmetic arithmetic;
        BackendSet backends;
        const Kernel *named, *kernel;
    } last;
    if (memcmp(&last.arithmetic, &problem->arithmetic, sizeof last.arithmetic) != 0 ||
        last.backends != options->backends || last.named != options->kernel) {
        last.arithmetic = problem->arithmetic;
        last.backends = options->backends;
        last.named = options->kernel;
        last.kernel = fastest_cpu_kernel(problem, options);
    }
    return (Choice){
        .kernel = last.kernel, .partition = {{1, 1, 1}, 1}, .slice_depth = problem_k(problem)};
}

static bool is_faster_on_cpu(const Problem *problem, const Options *options, const GpuTraits *gpu) {
    // For these, even the estimate would show in the call's time.
    if (view_size(&problem->d) <= 1024 && problem_k(problem) <= 32) return true;
    const Kernel *kernel = choose_for_cpu(problem, options).kernel;
    return predict_cpu_seconds(problem, kernel, options->threads) <=
           predict_trip_seconds(problem, options->threads, gpu);
}

bool wants_gpu(const Problem *problem, const Options *options, const GpuTraits *gpu) {
    if (options->backends != ANY_BACKEND) return options->backends & GPU_BACKENDS;
    if (options->device == HOST) return false;
    return problem->is_reproducible ||
           problem_views_on_host(problem) < (int)problem_roles(problem) ||
           !is_faster_on_cpu(problem, options, gpu);
}

const char *choice_reason(const Choice *choice, const Problem *problem, const Options *options) {
    const Kernel *kernel = choice->kernel;
    if (choice->reason) return choice->reason;
    if (options->kernel) return "the kernel was named";
    if (strcmp(options->backend_name, BACKEND_NAMES[kernel->backend]) == 0)
        return "the back end was named";
    if (BACKEND_BIT(kernel->backend) & TENSOR_CORE_BACKENDS) return "tensor cores take these types";
    if (kernel->backend == BACKEND_SIMT)
        return "no tensor-core kernel is as precise and faster here";
    if (options->device == HOST) return "the device was named";
    return wants_gpu(problem, options, NULL)
               ? "there is no usable GPU"
               : "the arithmetic is too small to repay a trip to a GPU";
}

static bool has_kernel(const Problem *problem, const Options *options, const GpuTraits *gpu) {
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if (problem->is_reproducible && (*row)->scheme == SCHEME_SPLIT) continue;
        if (problem->is_layer && (*row)->scheme == SCHEME_DIGITS) continue;
        if (options_allow(options, *row, gpu) &&
            arithmetic_deepest_slice(&problem->arithmetic, *row))
            return true;
    }
    return false;
}

static Status fail_without_kernel(const Problem *problem, const Options *options,
                                  const GpuTraits *gpu) {
    if (gpu && options->backends == BACKEND_BIT(BACKEND_WGMMA) && gpu->architecture != 90) {
        return fail(STATUS_UNAVAILABLE, "backend='%s' needs sm_90 (Hopper), but this GPU is sm_%d",
                    options->backend_name, gpu->architecture);
    }
    const Kernel *named = options->kernel;
    if (named && !gpu && !kernel_runs_on(named, NULL)) {
        return fail(STATUS_UNAVAILABLE, "this CPU lacks the instructions of %s; use backend='cpu'",
                    named->name);
    }
    if (named && gpu && !kernel_runs_on(named, gpu)) {
        return fail(STATUS_UNAVAILABLE,
                    "%s needs sm_%d and %d KiB of shared memory, but this GPU is sm_%d with %d KiB",
                    named->name, named->gpu.min_architecture, named->gpu.shared_bytes >> 10,
                    gpu->architecture, gpu->shared_bytes >> 10);
    }
    if (has_kernel(problem, options, gpu)) {
        if (options->partition) return fail(STATUS_VALUE_ERROR, "no kernel has that _division");
        return fail(STATUS_VALUE_ERROR,
                    "backend='%s' takes no %sM, N, K or batch this large; use backend='%s'",
                    options->backend_name, problem->is_reproducible ? "reproducible " : "",
                    problem->is_reproducible ? "wmma" : "auto");
    }
    const GpuTraits ampere = {.architecture = 80, .shared_bytes = INT32_MAX};
    if (gpu && gpu->architecture < ampere.architecture && has_kernel(problem, options, &ampere)) {
        return fail(
            STATUS_UNAVAILABLE,
            "backend='%s' needs sm_80 for bfloat16, tf32 and float64, but this GPU is sm_%d",
            options->backend_name, gpu->architecture);
    }
    const Arithmetic *types = &problem->arithmetic;
    const bool is_complex = problem_is_complex(problem); // which no precision applies to
    const bool could_round = type_is_float(types->a) && type_size(types->a) > 2 && !is_complex;
    return fail(STATUS_TYPE_ERROR,
                "backend='%s' cannot multiply %s by %s with a sum in %s%s%s; use backend='auto'%s",
                options->backend_name, type_name(problem->transposed ? types->b : types->a),
                type_name(problem->transposed ? types->a : types->b), type_name(types->sum),
                problem->is_reproducible ? " reproducibly" : "",
                is_complex ? ", as this complex product needs" : "",
                could_round ? ", or round the operands with precision='fp16'" : "");
}

Status choose_kernel(Choice *choice, const Problem *problem, const Options *options,
                     const GpuTraits *gpu) {
    *choice = gpu ? search_gpu_kernels(problem, options, gpu) : choose_for_cpu(problem, options);
    return choice->kernel ? STATUS_OK : fail_without_kernel(problem, options, gpu);
}
