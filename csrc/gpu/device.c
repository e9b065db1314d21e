#include "gpu/device.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "core/integers.h"

enum { OLDEST_ARCHITECTURE = 75 };

static pthread_once_t probe_once = PTHREAD_ONCE_INIT;
static atomic_bool driver_in_use;
static bool inherited_driver;

static int device_count;
static GpuDescription descriptions[MAX_GPUS];
static atomic_bool used[MAX_GPUS];
static char why_unusable[512];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_lost;
static char why_lost[512];

// CUDA's threads do not survive a fork, so the child must not call it, not even to free.
static void after_fork_in_child(void) { inherited_driver = driver_in_use; }

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static Status find_devices(void) {
    int count = 0;
    TRY(runtime.count_devices(&count));
    count = (int)smaller(count, MAX_GPUS);
    for (int device = 0; device < count; device++) {
        TRY(runtime.describe_device(device, &descriptions[device]));
    }
    device_count = count;
    return STATUS_OK;
}

static void probe(void) {
    driver_in_use = true;
    if (find_devices() != STATUS_OK) {
        snprintf(why_unusable, sizeof why_unusable, "%s", status_message());
    }
    driver_in_use = device_count > 0;
}

Status gpu_count(int *count) {
    *count = 0;
    if (inherited_driver) {
        return fail(STATUS_UNAVAILABLE,
                    "this process was forked from one that had used the GPU, and CUDA does not "
                    "work after that; start it with multiprocessing's 'spawn' method instead");
    }
    pthread_once(&probe_once, probe);
    if (why_unusable[0]) return fail(STATUS_UNAVAILABLE, "%s", why_unusable);
    *count = device_count;
    return STATUS_OK;
}

bool gpu_is_started(void) { return driver_in_use && !inherited_driver; }

bool gpu_was_used(int device) { return used[device] && gpu_is_started(); }

const GpuDescription *gpu_description(int device) { return &descriptions[device]; }

static Status fail_as_lost(void) {
    return fail(STATUS_DEVICE_ERROR,
                "%s; CUDA cannot recover from that, so restart the process to use the GPU again",
                why_lost);
}

Status gpu_lose(void) {
    pthread_mutex_lock(&lock);
    if (!is_lost) snprintf(why_lost, sizeof why_lost, "%s", status_message());
    is_lost = true;
    pthread_mutex_unlock(&lock);
    return fail_as_lost();
}

bool gpu_is_lost(void) { return is_lost; }

Status gpu_check(int device) {
    int count = 0;
    TRY(gpu_count(&count));
    if (is_lost) return fail_as_lost();
    if (count == 0) {
        return fail(STATUS_UNAVAILABLE, "no NVIDIA GPU was found%s",
                    runtime.cuda_version ? "" : ", and tcgemm was built without CUDA");
    }
    if (device >= count) {
        return fail(STATUS_VALUE_ERROR, "device is %d, but the last GPU here is %d", device,
                    count - 1);
    }
    const GpuDescription *gpu = &descriptions[device];
    if (gpu->traits.architecture < OLDEST_ARCHITECTURE) {
        return fail(STATUS_UNAVAILABLE, "the %s is sm_%d; tcgemm needs sm_%d (Turing) or later",
                    gpu->name, gpu->traits.architecture, OLDEST_ARCHITECTURE);
    }
    return STATUS_OK;
}

Status gpu_enter(GpuScope *scope, int device, void *stream) {
    TRY(gpu_check(device));
    used[device] = true;
    *scope = (GpuScope){.device = device};
    TRY(runtime.current_device(&scope->previous_device));
    if (scope->previous_device != device) TRY(runtime.select_device(device));
    runtime.exchange_capture_mode(&scope->previous_capture_mode);
    const Status status = runtime.inspect_stream(stream, &scope->stream);
    if (status != STATUS_OK) gpu_leave(scope);
    return status;
}

void gpu_leave(GpuScope *scope) {
    runtime.exchange_capture_mode(&scope->previous_capture_mode);
    if (scope->previous_device != scope->device) runtime.select_device(scope->previous_device);
}
