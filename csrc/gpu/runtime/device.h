// Which GPUs there are, and how a thread starts and stops working on one.
#pragma once

#include "gpu/runtime/runtime.h"

// Starts CUDA on the first call. No driver or no GPU is a count of 0; GPUs that cannot be used are
// STATUS_UNAVAILABLE, with the cause and the cure.
Status gpu_count(int *count);

// Whether this process may call CUDA and already has.
bool gpu_is_started(void);

// Whether a scope was ever entered on `device`, so that another creates no new context.
bool gpu_was_used(int device);

// For an index below the count.
const GpuDescription *gpu_description(int device);

// Fails, saying why, unless `device` is a GPU that the kernels run on.
Status gpu_check(int device);

// For the runtime, after a failure that CUDA never recovers from. Adds the cure to the status's
// message, and makes gpu_check repeat both from now on.
Status gpu_lose(void);
bool gpu_is_lost(void);

typedef struct {
    int device;
    Stream stream;
    int previous_device, previous_capture_mode;
} GpuScope;

// Every use of a GPU lies between these two, so the caller's thread is left as it was found.
Status gpu_enter(GpuScope *scope, int device, void *stream);
void gpu_leave(GpuScope *scope);

// Waits for the stream after a failure, when nothing else keeps its memory from being reused.
void gpu_drain(void *stream);
