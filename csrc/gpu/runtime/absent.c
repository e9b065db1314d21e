// The runtime of a build without CUDA.
#include <dlfcn.h>
#include <stdlib.h>

#include "gpu/runtime/runtime.h"

static void register_no_kernels(void) {}

static Status count_devices(int *count) {
    *count = 0;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (!*visible || *visible == '-')) return STATUS_OK; // CUDA would see none either
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!driver) return STATUS_OK;
    dlclose(driver);
    return fail(STATUS_UNAVAILABLE, "this machine has an NVIDIA driver, but tcgemm was built "
                                    "without CUDA; reinstall it with TCGEMM_CUDA=1");
}

const Runtime runtime = {.register_kernels = register_no_kernels, .count_devices = count_devices};
