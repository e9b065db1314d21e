// Runs one of NumPy's loop calls in the core.
#pragma once

#include "python/accelerate/loop_call.h"

// What decides without the GIL. The other options come from Python, for each product that is taken.
typedef struct {
    bool takes_all; // that it can, however small
    int threads, device;
} Policy;

// The caller may hold the GIL or not. STATUS_RAISED leaves an exception, as from Ctrl-C. After any
// other failure, NumPy's loop must run.
Status take_over(const LoopCall *call, Policy policy, Backend *backend);
