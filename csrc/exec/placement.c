#include "exec/placement.h"

#include <stdlib.h>

#include "host/limits.h"
#include "select/choice.h"

static Status find_device(const Embedder *embedder, const Options *options,
                          bool host_takes_over_failures, int *device) {
    *device = options_device(options);
    if (*device == HOST) return STATUS_OK;
    int count = 0;
    Status status = embedder->count_gpus(&count);
    const bool is_first = *device == 0;
    if (status == STATUS_OK && (count > 0 || !is_first)) status = gpu_check(*device);
    if (!is_first ||
        (status != STATUS_OK && status != STATUS_UNAVAILABLE && !host_takes_over_failures))
        return status;
    if (status != STATUS_OK || count == 0) *device = HOST;
    return status == STATUS_OK ? STATUS_OK : embedder->warn_of_unusable_gpu();
}

Status device_for_arrays(const Embedder *embedder, const Options *options, int *device) {
    return find_device(embedder, options, false, device);
}

Status find_arrays_gpu(const Problem *problem, const Context *context, int *device) {
    const int named = context->options.device;
    const char *first = NULL;
    *device = HOST;
    FOR_EACH_ROLE (role, problem_roles(problem)) {
        if (!context->buffers[role]) continue;
        const int found = problem->views[role].device;
        const char *name = role_name(problem, role);
        if (first && found != *device) {
            return fail(STATUS_VALUE_ERROR,
                        "%s is on GPU %d and %s on GPU %d; move one with to_device", first, *device,
                        name, found);
        }
        if (named >= 0 && found != named)
            return fail(STATUS_VALUE_ERROR, "device is %d, but %s is on GPU %d", named, name,
                        found);
        first = name;
        *device = found;
    }
    if (*device != HOST) return gpu_check(*device);
    // A wrong index must not go unnoticed until a product is large enough to need the GPU.
    return named > 0 ? gpu_check(named) : STATUS_OK;
}

Status check_gpu_is_allowed(const Options *options) {
    if (options->device != HOST) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "device is 'cpu', but backend='%s' needs a GPU",
                options->backend_name);
}

Status find_gpu_to_multiply_on(const Problem *problem, const Context *context, int *device,
                               const GpuTraits **gpu) {
    const Options *options = &context->options;
    *gpu = NULL;
    if (!wants_gpu(problem, options, NULL)) return STATUS_OK;
    TRY(check_gpu_is_allowed(options));
    if (*device == HOST && options->backends == ANY_BACKEND) {
        TRY(find_device(context->embedder, options, true, device));
    } else if (*device == HOST) {
        *device = options_device(options);
        TRY(gpu_check(*device));
    }
    if (*device != HOST) *gpu = &gpu_description(*device)->traits;
    return STATUS_OK;
}

Status options_settle_threads(Options *options) {
    if (options->threads > 0) return STATUS_OK;
    const char *ours = getenv("TCGEMM_NUM_THREADS");
    const char *openmp = getenv("OMP_NUM_THREADS");
    long count = 0;
    if (ours && *ours) {
        char *end = NULL;
        count = strtol(ours, &end, 10);
        if (count < 1 || *end) {
            return fail(STATUS_VALUE_ERROR,
                        "TCGEMM_NUM_THREADS is '%s', but it must be a positive integer", ours);
        }
    } else if (openmp) {
        count = strtol(openmp, NULL, 10); // it may be a list, whose first entry is the outer level
    }
    options->threads = (int)min(max(count, 0), MAX_THREADS);
    return STATUS_OK;
}
