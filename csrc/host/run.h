// What all the steps of one call share: their threads, their progress, and a way to be stopped.
#pragma once

#include <stdbool.h>

#include "base/status.h"

typedef struct Run {
    int threads; // the most to use; 0 for one on each CPU

    // Called often while the host works or waits, on the calling thread only, and with no lock
    // held. A failure stops the run. While it must not stop, a failure has to wait for its end.
    Status (*check_in)(struct Run *run);
    double multiply_adds; // done so far
    bool must_not_stop;   // an input is being overwritten

    bool waits_after_each_step; // so that a fault on the GPU shows where it happened
    bool has_downloaded;        // or has begun to
    bool overflowed;            // set if converting a host input made a finite value infinite
} Run;

static inline Status run_check_in(Run *run) { return run->check_in(run); }
