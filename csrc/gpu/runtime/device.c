#include "gpu/runtime/device.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/integers.h"

enum { OLDEST_ARCHITECTURE = 75 };

static pthread_mutex_t probe_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_probed, driver_in_use;
static bool inherited_driver;

static int device_count;
static GpuDescription descriptions[MAX_GPUS];
static atomic_bool used[MAX_GPUS], was_free[MAX_GPUS];
static char why_unusable[512];

static atomic_bool is_lost;
static char why_lost[512];

// CUDA's threads do not survive a fork, so the child must not call it, not even to free.
static void after_fork_in_child(void) {
    inherited_driver = driver_in_use;
    pthread_mutex_init(&probe_lock, NULL);
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

// The smaller Turing chips run the instructions of tensor cores on their ordinary ones, slowly. No
// attribute tells them apart, but they are the ones sold neither as RTX nor for data centres.
static bool lacks_tensor_cores(const GpuDescription *gpu) {
    static const char *const NAMES[] = {"GTX 16", " MX",    " T400",  " T5",
                                        " T600",  " T1000", " T1200", " T2000"};
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
        if (strstr(gpu->name, NAMES[i])) return gpu->traits.architecture == 75;
    }
    return false;
}

static Status find_devices(void) {
    int count = 0;
    TRY(runtime.count_devices(&count));
    count = (int)min(count, MAX_GPUS);
    for (int device = 0; device < count; device++) {
        TRY(runtime.describe_device(device, &descriptions[device]));
        descriptions[device].traits.lacks_tensor_cores = lacks_tensor_cores(&descriptions[device]);
    }
    device_count = count;
    return STATUS_OK;
}

// Only a verdict is remembered. After any other failure, the next call tries again.
static Status probe(void) {
    if (is_probed) return STATUS_OK;
    driver_in_use = true;
    const Status status = find_devices();
    if (status == STATUS_UNAVAILABLE) {
        snprintf(why_unusable, sizeof why_unusable, "%s", status_message());
    } else {
        TRY(status);
    }
    driver_in_use = device_count > 0;
    is_probed = true;
    return STATUS_OK;
}

static Status probe_once(void) {
    if (is_probed) return STATUS_OK;
    pthread_mutex_lock(&probe_lock);
    const Status status = probe();
    pthread_mutex_unlock(&probe_lock);
    return status;
}

Status gpu_count(int *count) {
    *count = 0;
    if (inherited_driver) {
        return fail(STATUS_UNAVAILABLE,
                    "this process was forked from one that had used the GPU, and CUDA does not "
                    "work after that; start it with multiprocessing's 'spawn' method instead");
    }
    TRY(probe_once());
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
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&writing);
    if (!is_lost) snprintf(why_lost, sizeof why_lost, "%s", status_message());
    is_lost = true;
    pthread_mutex_unlock(&writing);
    return fail_as_lost();
}

bool gpu_is_lost(void) { return is_lost; }

// That may change at any time, so a refusal is not remembered.
static Status check_admission(int device) {
    if (!descriptions[device].may_be_taken || was_free[device]) return STATUS_OK;
    const Status status = runtime.try_device(device);
    was_free[device] = status == STATUS_OK;
    if (status != STATUS_UNAVAILABLE) return status;
    return fail(STATUS_UNAVAILABLE,
                "the %s is in an exclusive compute mode, and another process has it, or none may; "
                "wait for that one, or choose another GPU with CUDA_VISIBLE_DEVICES",
                descriptions[device].name);
}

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
    if (gpu->traits.architecture < runtime.only_architecture) {
        return fail(
            STATUS_UNAVAILABLE,
            "the %s is sm_%d, but tcgemm was built with TCGEMM_ARCH=%d; build it without that",
            gpu->name, gpu->traits.architecture, runtime.only_architecture);
    }
    if (!gpu->has_memory_pools) {
        return fail(STATUS_UNAVAILABLE,
                    "the %s has no CUDA memory pools, which tcgemm needs; a virtual GPU gets them "
                    "once unified memory is enabled for it",
                    gpu->name);
    }
    if (!gpu->can_run_kernels) {
        return fail(STATUS_UNAVAILABLE,
                    "this build has no machine code for the %s (sm_%d), and the driver is too old "
                    "to compile the PTX of CUDA %d.%d; update the driver",
                    gpu->name, gpu->traits.architecture, runtime.cuda_version / 1000,
                    runtime.cuda_version % 1000 / 10);
    }
    return check_admission(device);
}

Status gpu_enter(GpuScope *scope, int device, void *stream) {
    TRY(gpu_check(device));
    *scope = (GpuScope){.device = device};
    TRY(runtime.current_device(&scope->previous_device));
    Status status = scope->previous_device == device ? STATUS_OK : runtime.select_device(device);
    if (status == STATUS_UNAVAILABLE) was_free[device] = false;
    TRY(status);
    used[device] = true;
    runtime.exchange_capture_mode(&scope->previous_capture_mode);
    status = runtime.inspect_stream(stream, &scope->stream);
    if (status != STATUS_OK) gpu_leave(scope);
    return status;
}

void gpu_drain(void *stream) {
    if (runtime.synchronize_stream(stream) != STATUS_OK) runtime.synchronize_device();
}

void gpu_leave(GpuScope *scope) {
    runtime.exchange_capture_mode(&scope->previous_capture_mode);
    // To every library, no device means the first, so a thread can stay on that.
    if (max(scope->previous_device, 0) != scope->device)
        runtime.select_device(scope->previous_device);
}
