// Where a call runs, and with how many of the host's threads.
#pragma once

#include "exec/context.h"

// The GPU that the options name, else the first; or HOST where none is usable, with a warning if
// that has a cure. New arrays do not move to the host because CUDA has failed, as products do.
Status device_for_arrays(const Embedder *embedder, const Options *options, int *device);

// The one GPU that a problem's arrays are on, or HOST.
Status find_arrays_gpu(const Problem *problem, const Context *context, int *device);

// For a back end that needs one.
Status check_gpu_is_allowed(const Options *options);

// `*device` comes in as the arrays' GPU, and goes out as the one that takes part. `*gpu` is NULL
// unless that one is to multiply.
Status find_gpu_to_multiply_on(const Problem *problem, const Context *context, int *device,
                               const GpuTraits **gpu);

// Takes a count of 0 from the environment, if that has one.
Status options_settle_threads(Options *options);
