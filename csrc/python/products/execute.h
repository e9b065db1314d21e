// Choosing a device and running a plan, as good guests of the interpreter.
#pragma once

#include "plan/chunking/chunking.h"
#include "python/bridge.h"

// The GPU that the options name, else the first; or HOST where none is usable, with one warning a
// process if that has a cure.
Status device_or_host(const Options *options, int *device);

// The same for new arrays, which do not move to the host because CUDA has failed.
Status device_for_arrays(const Options *options, int *device);

// With the status's message as the cause.
Status warn_once_of_unusable_gpu(void);

typedef struct {
    const char *function;
    Plan *plan;
    Chunking *chunking; // that of a product, or NULL for a copy
    const Options *options;
    PyObject *const *arrays; // whose memory the plan touches; some may be NULL
    int array_count;
    bool has_downloaded; // is set if anything may have been written to the host
} Execution;

// Releases the GIL, but still answers Ctrl-C.
Status execute(Execution *execution);
