#include "select/choice.h"

#include <string.h>

#include "select/algorithm.h"
#include "select/architecture.h"
#include "select/host_cost.h"
#include "select/search.h"

static Choice fastest_on_cpu(const Arithmetic *arithmetic, const Options *options) {
    const Workload work = {.arithmetic = *arithmetic};
    Choice fastest = {.partition = {{1, 1, 1}, 1}};
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if (!options_allow(options, *row, NULL)) continue;
        if (kernel_supports(*row, &work) &&
            (!fastest.kernel || (*row)->rate > fastest.kernel->rate))
            fastest.kernel = *row;
    }
    return fastest;
}

// Walking the table takes as long as a tiny product, so each thread remembers its last answer.
static Choice choose_for_cpu(const Problem *problem, const Options *options) {
    static _Thread_local struct {
        Arithmetic arithmetic;
        BackendSet backends;
        const Kernel *named;
        Choice choice;
    } last;
    static const Arithmetic OF_SKETCHES = {TYPE_F32, TYPE_F32, TYPE_F32, TYPE_F32, TYPE_F32};
    const Arithmetic *arithmetic =
        problem_is_nearest(problem) ? &OF_SKETCHES : &problem->arithmetic;
    if (memcmp(&last.arithmetic, arithmetic, sizeof last.arithmetic) != 0 ||
        last.backends != options->backends || last.named != options->kernel) {
        last.arithmetic = *arithmetic;
        last.backends = options->backends;
        last.named = options->kernel;
        last.choice = fastest_on_cpu(arithmetic, options);
    }
    last.choice.slice_depth = problem_k(problem);
    return last.choice;
}

static bool is_faster_on_cpu(const Problem *problem, const Options *options, const GpuTraits *gpu) {
    // For these, even the estimate would show in the call's time.
    if (problem_sums(problem) <= 1024 && problem_k(problem) <= 32) return true;
    const Kernel *kernel = choose_for_cpu(problem, options).kernel;
    return predict_cpu_seconds(problem, kernel, options->threads) <=
           predict_trip_seconds(problem, options->threads, gpu);
}

bool wants_gpu(const Problem *problem, const Options *options, const GpuTraits *gpu) {
    if (options->backends != ANY_BACKEND) return options->backends & GPU_BACKENDS;
    if (options->device == HOST) return false;
    return problem->is_reproducible || !problem_is_on_host(problem) ||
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
    if (!gpu) return false; // the CPU's kernels take any size
    const Workload work = workload_of(problem, options, gpu);
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        const bool stands_alone = !kernel_needs_proof(*row) || options->kernel;
        if (stands_alone && options_allow(options, *row, gpu) && kernel_supports(*row, &work))
            return true;
    }
    return false;
}

// One that the back ends need, if the GPU has none of theirs.
static const Architecture *missing_architecture(BackendSet backends, const GpuTraits *gpu) {
    const Architecture *missing = NULL;
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if (kernel_is_on_host(*row) || !(backends & BACKEND_BIT((*row)->backend))) continue;
        missing = (*row)->gpu.architecture;
        if (architecture_suits(missing, gpu)) return NULL;
    }
    return missing;
}

static bool kernel_table_has(BackendSet backends) {
    const Kernel *const *row = kernel_table();
    while (*row && !(backends & BACKEND_BIT((*row)->backend))) row++;
    return *row;
}

static bool is_wide_float(Type type) { return type_is_float(type) && type_size(type) > 2; }

static Status fail_without_kernel(const Problem *problem, const Options *options,
                                  const GpuTraits *gpu) {
    const Architecture *missing = gpu ? missing_architecture(options->backends, gpu) : NULL;
    if (missing) {
        return fail(STATUS_UNAVAILABLE, "backend='%s' needs %s, but this GPU is sm_%d",
                    options->backend_name, missing->requirement, gpu->architecture);
    }
    if (gpu && !kernel_table_has(options->backends)) {
        return fail(STATUS_UNAVAILABLE,
                    "this build has no kernels for backend='%s'; build it without TCGEMM_ARCH",
                    options->backend_name);
    }
    const Kernel *named = options->kernel;
    if (named && !gpu && !kernel_runs_on(named, NULL)) {
        return fail(STATUS_UNAVAILABLE, "this CPU lacks the instructions of %s; use backend='cpu'",
                    named->name);
    }
    if (named && gpu && !kernel_runs_on(named, gpu)) {
        return fail(STATUS_UNAVAILABLE,
                    "%s needs sm_%d and %d KiB of shared memory, but this GPU is sm_%d with %d KiB",
                    named->name, named->gpu.min_capability, named->gpu.shared_bytes >> 10,
                    gpu->architecture, gpu->shared_bytes >> 10);
    }
    if (named && gpu && !named->gpu.launch[problem->ragged.axis][EPILOGUE_LINEAR]) {
        return fail(STATUS_VALUE_ERROR, "%s takes no offsets; use backend='%s'", named->name,
                    BACKEND_NAMES[named->backend]);
    }
    if (has_kernel(problem, options, gpu)) {
        if (options->partition) return fail(STATUS_VALUE_ERROR, "no kernel has that _partition");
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
    const bool could_round = (is_wide_float(types->a) || is_wide_float(types->b)) && !is_complex;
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
