// In a thread with no context, nearly any call of CUDA's runtime starts one on the first GPU, which
// takes hundreds of MiB there. So what is asked outside a scope is asked of the driver.
#include "gpu/runtime/cuda_devices.h"

#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

#include "gpu/kernels/kernels.h"
#include "gpu/runtime/pcie.h"

static struct {
    __typeof__(cuCtxGetCurrent) *get_context;
    __typeof__(cuCtxGetDevice) *device_of_context;
    __typeof__(cuCtxSetCurrent) *set_context;
    __typeof__(cuDevicePrimaryCtxRetain) *retain_context;
    __typeof__(cuDevicePrimaryCtxRelease) *release_context;
    __typeof__(cuPointerGetAttributes) *describe_pointer;
} driver;

// The runtime has loaded it, and every driver that the runtime accepts has these.
static Status find_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library) return fail(STATUS_UNAVAILABLE, "the NVIDIA driver cannot be opened");
#define FIND(member, name) driver.member = (__typeof__(driver.member))dlsym(library, name)
    FIND(get_context, "cuCtxGetCurrent");
    FIND(device_of_context, "cuCtxGetDevice");
    FIND(set_context, "cuCtxSetCurrent");
    FIND(retain_context, "cuDevicePrimaryCtxRetain");
    FIND(release_context, "cuDevicePrimaryCtxRelease_v2");
    FIND(describe_pointer, "cuPointerGetAttributes");
#undef FIND
    return STATUS_OK;
}

// The two interfaces number their devices and errors alike.
static Status driver_status(CUresult result, const char *doing) {
    return cuda_status((cudaError_t)result, doing);
}

Status cuda_count_devices(int *count) {
    *count = 0;
    int version = 0;
    cudaDriverGetVersion(&version);
    if (version == 0) return STATUS_OK;
    const cudaError_t error = cudaGetDeviceCount(count);
    if (error == cudaSuccess) return find_driver();
    *count = 0;
    cudaGetLastError();
    if (error == cudaErrorNoDevice || error == cudaErrorStubLibrary) return STATUS_OK;
    if (error == cudaErrorInsufficientDriver) {
        return fail(STATUS_UNAVAILABLE,
                    "the NVIDIA driver supports CUDA %d, but tcgemm was built with CUDA %d; update "
                    "the driver, or rebuild with an older CUDA Toolkit",
                    version / 1000, CUDART_VERSION / 1000);
    }
    return fail(STATUS_UNAVAILABLE, "CUDA could not start (%s); %s", cudaGetErrorString(error),
                error == cudaErrorInitializationError
                    ? "if this process was forked from one that used CUDA, start it with "
                      "multiprocessing's 'spawn' method instead"
                    : "check that nvidia-smi works");
}

// Machine code serves a whole major version: see buildsys/architectures.py.
static bool can_run_kernels(int major) {
    int version = 0;
    cudaDriverGetVersion(&version);
#ifdef TCGEMM_ARCH
    const bool has_machine_code = major == TCGEMM_ARCH / 10;
#else
    const bool has_machine_code =
        major <= 9 || ((major == 10 || major == 12) && CUDART_VERSION >= 12080);
#endif
    return has_machine_code || version >= CUDART_VERSION;
}

static Status get_attribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return cuda_status(cudaDeviceGetAttribute(value, attribute, device), "describing a GPU");
}

Status cuda_describe_device(int device, GpuDescription *description) {
    struct cudaDeviceProp properties;
    int kilohertz = 0, memory_kilohertz = 0, float64_slowdown = 0, mode = 0;
    char bus_id[32];
    TRY(cuda_status(cudaGetDeviceProperties(&properties, device), "describing a GPU"));
    TRY(cuda_status(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, device), "describing a GPU"));
    TRY(get_attribute(&kilohertz, cudaDevAttrClockRate, device));
    TRY(get_attribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, device));
    TRY(get_attribute(&float64_slowdown, cudaDevAttrSingleToDoublePrecisionPerfRatio, device));
    TRY(get_attribute(&mode, cudaDevAttrComputeMode, device));
    memcpy(description->name, properties.name, sizeof description->name);
    description->memory_bytes = (int64_t)properties.totalGlobalMem;
    description->reads_pinned_memory = properties.canUseHostPointerForRegisteredMem;
    description->has_memory_pools = properties.memoryPoolsSupported;
    description->can_run_kernels = can_run_kernels(properties.major);
    description->may_be_taken = mode != cudaComputeModeDefault;
    // Such a GPU has a faster link than its PCIe lanes.
    const bool shares_memory =
        properties.integrated || properties.pageableMemoryAccessUsesHostPageTables;
    description->traits = (GpuTraits){
        .architecture = properties.major * 10 + properties.minor,
        .multiprocessors = properties.multiProcessorCount,
        .shared_bytes = (int)properties.sharedMemPerBlockOptin,
        .megahertz = kilohertz / 1000,
        .float64_slowdown = float64_slowdown,
        .link_megabytes = shares_memory ? FASTEST_LINK_MEGABYTES : pcie_megabytes(bus_id),
        .memory_megahertz = memory_kilohertz / 1000,
        .memory_bus_bits = properties.memoryBusWidth,
    };
#ifdef TCGEMM_ARCH
    // This build holds only that architecture's code, so a later card is planned for as one.
    GpuTraits *traits = &description->traits;
    if (TCGEMM_ARCH == 75) traits->shared_bytes = 64 << 10;
    // Hopper's own kernels run on no later card, so such a one stays what it is.
    if (TCGEMM_ARCH != 90) traits->architecture = (int)min(traits->architecture, TCGEMM_ARCH);
#endif
    return STATUS_OK;
}

Status cuda_try_device(int device) {
    CUcontext context = NULL;
    TRY(driver_status(driver.retain_context(&context, device), "opening a GPU"));
    return driver_status(driver.release_context(device), "closing a GPU");
}

// The context comes first, as compute-sanitizer counts every call that fails among its errors.
Status cuda_current_device(int *device) {
    CUcontext context = NULL;
    CUresult result = driver.get_context(&context);
    if (context) result = driver.device_of_context(device);
    const bool has_none = (result == CUDA_SUCCESS && !context) ||
                          result == CUDA_ERROR_INVALID_CONTEXT ||
                          result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (has_none) *device = HOST;
    return has_none ? STATUS_OK : driver_status(result, "asking for the current GPU");
}

Status cuda_select_device(int device) {
    if (device == HOST) return driver_status(driver.set_context(NULL), "leaving a GPU");
    return cuda_status(cudaSetDevice(device), "selecting a GPU");
}

Status cuda_device_of_address(const void *address, int *device) {
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0, is_managed = 0;
    void *answers[] = {&type, &is_managed, device};
    TRY(driver_status(driver.describe_pointer(3, asked, answers, (CUdeviceptr)address),
                      "looking up an address"));
    if (type != CU_MEMORYTYPE_DEVICE && !is_managed) *device = HOST;
    return STATUS_OK;
}
