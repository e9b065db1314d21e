// Streams as threads that dawdle at random. They order nothing but what CUDA promises to, so that
// ThreadSanitizer sees any other use of shared memory as a race.
#pragma once

#include <stddef.h>

#include "faults.h"
#include "gpu/runtime/runtime.h"

// Runs `action` in the stream's order, on a copy of `size` bytes of arguments.
Status enqueue(void *stream, void (*action)(const void *), const void *arguments, size_t size);

#define DEFINE_JOB_LAUNCHER(name, Job, run)                                                        \
    Status name(const Job *job, void *stream) {                                                    \
        TRY(attempt(__func__));                                                                    \
        return enqueue(stream, run, job, sizeof *job);                                             \
    }

// For a call that needs a context.
void use_context(void);

// Waits for every stream, and cannot fail.
void drain_streams(void);

Status create_stream(void **stream);
void destroy_stream(void *stream);
Status inspect_stream(void *handle, Stream *stream);
Status synchronize_stream(void *stream);
Status synchronize_device(void);

Status create_event(void **event);
void destroy_event(void *event);
Status record_event(void *event, void *stream);
Status stream_wait(void *stream, void *event);
Status query_event(void *event, bool *is_pending);
