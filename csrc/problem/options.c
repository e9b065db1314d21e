#include "problem/options.h"

#include <string.h>

static bool allow_if_named(Options *options, const char *given, const char *name,
                           BackendSet backends, const Kernel *kernel) {
    if (strcmp(given, name) != 0) return false;
    options->backend_name = name;
    options->backends = backends;
    options->kernel = kernel;
    return true;
}

bool options_set_backend(Options *options, const char *name) {
    if (allow_if_named(options, name, "auto", ANY_BACKEND, NULL)) return true;
    if (allow_if_named(options, name, "gpu", GPU_BACKENDS, NULL)) return true;
    for (Backend backend = 0; backend < BACKEND_COUNT; backend++) {
        if (allow_if_named(options, name, BACKEND_NAMES[backend], BACKEND_BIT(backend), NULL)) {
            return true;
        }
    }
    for (const Kernel *const *row = kernel_table(); *row; row++) {
        if (allow_if_named(options, name, (*row)->name, BACKEND_BIT((*row)->backend), *row)) {
            return true;
        }
    }
    return false;
}

bool options_allow(const Options *options, const Kernel *kernel, const GpuTraits *gpu) {
    return (options->backends & BACKEND_BIT(kernel->backend)) &&
           kernel_is_on_host(kernel) == (gpu == NULL) &&
           (!options->kernel || options->kernel == kernel) && kernel_runs_on(kernel, gpu);
}
