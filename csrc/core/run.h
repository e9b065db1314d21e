// Follows a plan.
#pragma once

#include "core/plan.h"

typedef struct Run {
    int threads; // the most to use; 0 for one on each CPU

    // Asked now and then, on the calling thread only, while the CPU multiplies. May be NULL.
    bool (*should_stop)(struct Run *run);

    // Runs the steps that involve a GPU.
    Status (*gpu_step)(struct Run *run, const Plan *plan, const Step *step);
    void *gpu_context;

    bool waits_after_each_step; // so that a fault on the GPU shows where it happened
    bool overflowed;            // set if converting a host input made a finite value infinite
} Run;

// The plan's device workspace, if it has one, is already bound.
Status run_plan(Run *run, Plan *plan);
