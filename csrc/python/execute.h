// Choosing a device and running a plan, as good guests of the interpreter.
#pragma once

#include "core/tiling.h"
#include "python/bridge.h"

// The GPU that the options name, else the first; or HOST where none is usable, with one warning a
// process if that has a cure.
Status device_or_host(const Options *options, int *device);

// The same for new arrays, which do not move to the host because CUDA has failed.
Status device_for_arrays(const Options *options, int *device);

// Releases the GIL, but still answers Ctrl-C. `tiling` is that of a product, or NULL for a copy.
// `arrays` are those whose memory the plan touches, and may hold NULL.
Status execute(const char *function, Plan *plan, Tiling *tiling, const Options *options,
               PyObject *const arrays[], int array_count);
