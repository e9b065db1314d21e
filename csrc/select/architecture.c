#include "select/architecture.h"

bool kernel_runs_on(const Kernel *kernel, const GpuTraits *gpu) {
    if (kernel_is_on_host(kernel)) return !kernel->cpu.is_supported || kernel->cpu.is_supported();
    return gpu && architecture_suits(kernel->gpu.architecture, gpu) &&
           gpu->architecture >= kernel->gpu.min_capability &&
           gpu->shared_bytes >= kernel->gpu.shared_bytes;
}

bool options_allow(const Options *options, const Kernel *kernel, const GpuTraits *gpu) {
    return (options->backends & BACKEND_BIT(kernel->backend)) &&
           kernel_is_on_host(kernel) == (gpu == NULL) &&
           (!options->kernel || options->kernel == kernel) && kernel_runs_on(kernel, gpu);
}
