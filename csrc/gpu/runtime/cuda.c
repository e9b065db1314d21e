// The runtime of a build with CUDA.
#include <cuda_runtime_api.h>

#include "gpu/kernels/kernels.h"
#include "gpu/runtime/cuda_devices.h"
#include "gpu/runtime/device.h"

// Those after which, says driver_types.h, "the process must be terminated and relaunched".
static bool is_sticky(cudaError_t error) {
    switch (error) {
    case cudaErrorAssert:
    case cudaErrorExternalDevice:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
#if CUDART_VERSION >= 12080
    case cudaErrorContained:
    case cudaErrorTensorMemoryLeak:
#endif
    case cudaErrorMpsClientTerminated: return true;
    default: return false;
    }
}

Status cuda_status(cudaError_t error, const char *doing) {
    if (error == cudaSuccess) return STATUS_OK;
    cudaGetLastError(); // or a later, innocent launch would report it again
    status_set_message("CUDA failed while %s: %s (%s)", doing, cudaGetErrorString(error),
                       cudaGetErrorName(error));
    if (is_sticky(error)) return gpu_lose();
    if (error == cudaErrorDevicesUnavailable) return STATUS_UNAVAILABLE;
    return error == cudaErrorMemoryAllocation ? STATUS_OUT_OF_MEMORY : STATUS_DEVICE_ERROR;
}

static void register_kernels(void) {
#if !defined(TCGEMM_ARCH) || TCGEMM_ARCH == 90
    kernels_register(WGMMA_WIDE_KERNELS);
    kernels_register(WGMMA_MEDIUM_KERNELS);
    kernels_register(WGMMA_NARROW_KERNELS);
    kernels_register(WGMMA_OTHER_MAINLOOP_KERNELS);
    kernels_register(WGMMA_SPLIT_KERNELS);
    kernels_register(WGMMA_RESIDUE_KERNELS);
    kernels_register(WGMMA_BLOCK_SCALED_KERNELS);
    kernels_register(WGMMA_WEIGHT_F16_KERNELS);
    kernels_register(WGMMA_WEIGHT_BF16_KERNELS);
#endif
    kernels_register(WMMA_F16_KERNELS);
#if !defined(TCGEMM_ARCH) || TCGEMM_ARCH >= 80
    kernels_register(WMMA_BF16_KERNELS);
    kernels_register(WMMA_TF32_KERNELS);
    kernels_register(WMMA_F64_KERNELS);
    kernels_register(WMMA_WEIGHT_BF16_KERNELS);
#endif
    kernels_register(WMMA_F16_SUM16_KERNELS);
    kernels_register(WMMA_I8_KERNELS);
    kernels_register(WMMA_RESIDUE_KERNELS);
    kernels_register(WMMA_WEIGHT_F16_KERNELS);
    kernels_register(SIMT_KERNELS);
    kernels_register(THIN_KERNELS);
    kernels_register(SMALL_KERNELS);
}

static Status synchronize_device(void) {
    return cuda_status(cudaDeviceSynchronize(), "waiting for the GPU");
}

static Status free_memory(int64_t *bytes) {
    size_t available = 0, total = 0;
    TRY(cuda_status(cudaMemGetInfo(&available, &total), "asking for free memory"));
    *bytes = (int64_t)available;
    return STATUS_OK;
}

static Status create_pool(int device, void **pool) {
    const struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = device},
    };
    cudaMemPool_t created = NULL;
    TRY(cuda_status(cudaMemPoolCreate(&created, &properties), "creating a memory pool"));
    // By default a pool gives its free memory back at every synchronization.
    uint64_t everything = UINT64_MAX;
    const cudaError_t error =
        cudaMemPoolSetAttribute(created, cudaMemPoolAttrReleaseThreshold, &everything);
    if (error == cudaSuccess) {
        *pool = created;
    } else {
        cudaMemPoolDestroy(created);
    }
    return cuda_status(error, "creating a memory pool");
}

static Status allocate(void *pool, int64_t bytes, void *stream, void **address) {
    return cuda_status(cudaMallocFromPoolAsync(address, bytes, pool, stream), "allocating");
}

static Status release(void *address, void *stream) {
    return cuda_status(cudaFreeAsync(address, stream), "freeing");
}

static Status trim_pool(void *pool) {
    return cuda_status(cudaMemPoolTrimTo(pool, 0), "emptying the memory pool");
}

static Status pool_bytes(void *pool, int64_t *bytes) {
    return cuda_status(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, bytes),
                       "measuring the memory pool");
}

static Status create_stream(void **stream) {
    return cuda_status(cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking),
                       "creating a stream");
}

static void destroy_stream(void *stream) { cudaStreamDestroy(stream); }

static Status inspect_stream(void *handle, Stream *stream) {
    *stream = LEGACY_STREAM;
    if (!handle || handle == cudaStreamLegacy) return STATUS_OK;
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    TRY(cuda_status(cudaStreamIsCapturing(handle, &capture), "inspecting the stream"));
    stream->handle = handle;
    stream->capturing = capture != cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    if (!stream->capturing) TRY(cuda_status(cudaStreamGetId(handle, &id), "inspecting the stream"));
    stream->id = id + 1;
    return STATUS_OK;
}

static Status synchronize_stream(void *stream) {
    return cuda_status(cudaStreamSynchronize(stream), "waiting for the GPU");
}

static bool legacy_stream_is_usable(void) {
    enum cudaStreamCaptureStatus capture;
    if (cudaStreamIsCapturing(cudaStreamLegacy, &capture) == cudaSuccess) return true;
    cudaGetLastError();
    return false;
}

static void exchange_capture_mode(int *mode) {
    enum cudaStreamCaptureMode exchanged = *mode ^ cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&exchanged);
    *mode = (int)exchanged ^ cudaStreamCaptureModeRelaxed;
}

static Status create_event(void **event) {
    return cuda_status(cudaEventCreateWithFlags((cudaEvent_t *)event, cudaEventDisableTiming),
                       "creating an event");
}

static void destroy_event(void *event) { cudaEventDestroy(event); }

static Status record_event(void *event, void *stream) {
    return cuda_status(cudaEventRecord(event, stream), "recording an event");
}

static Status stream_wait(void *stream, void *event) {
    return cuda_status(cudaStreamWaitEvent(stream, event, 0), "ordering two streams");
}

static Status query_event(void *event, bool *is_pending) {
    const cudaError_t error = cudaEventQuery(event);
    *is_pending = error == cudaErrorNotReady;
    return *is_pending ? STATUS_OK : cuda_status(error, "waiting for the GPU");
}

static Status pin(void *address, int64_t bytes) {
    return cuda_status(cudaHostRegister(address, bytes, cudaHostRegisterPortable),
                       "pinning host memory");
}

static void unpin(void *address) {
    if (cudaHostUnregister(address) != cudaSuccess) cudaGetLastError();
}

static Status upload(void *to, const void *from, int64_t bytes, void *stream) {
    return cuda_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream),
                       "uploading");
}

static Status download(void *to, const void *from, int64_t bytes, void *stream) {
    return cuda_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream),
                       "downloading");
}

static Status clear(void *address, int64_t bytes, void *stream) {
    return cuda_status(cudaMemsetAsync(address, 0, bytes, stream), "clearing memory");
}

const Runtime runtime = {
    .cuda_version = CUDART_VERSION,
#ifdef TCGEMM_ARCH
    .only_architecture = TCGEMM_ARCH,
#endif
    .register_kernels = register_kernels,
    .count_devices = cuda_count_devices,
    .describe_device = cuda_describe_device,
    .try_device = cuda_try_device,
    .current_device = cuda_current_device,
    .select_device = cuda_select_device,
    .synchronize_device = synchronize_device,
    .device_of_address = cuda_device_of_address,
    .free_memory = free_memory,
    .create_pool = create_pool,
    .allocate = allocate,
    .release = release,
    .trim_pool = trim_pool,
    .pool_bytes = pool_bytes,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .inspect_stream = inspect_stream,
    .synchronize_stream = synchronize_stream,
    .legacy_stream_is_usable = legacy_stream_is_usable,
    .exchange_capture_mode = exchange_capture_mode,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .stream_wait = stream_wait,
    .query_event = query_event,
    .pin = pin,
    .unpin = unpin,
    .upload = upload,
    .download = download,
    .clear = clear,
    .launch_copy = launch_copy,
    .launch_permute = launch_permute,
    .launch_scale_rows = launch_scale_rows,
    .launch_quantize = launch_quantize,
    .launch_dequantize = launch_dequantize,
    .launch_split = launch_split,
    .launch_measure = launch_measure,
    .launch_reduce = launch_reduce,
    .launch_prove = launch_prove,
    .launch_join = launch_join,
    .launch_finish = launch_finish,
    .launch_gate_gradients = launch_gate_gradients,
    .launch_mirror = launch_mirror,
    .launch_centre = launch_centre,
    .launch_sketch = launch_sketch,
    .launch_select = launch_select,
};
