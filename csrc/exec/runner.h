// Follows a plan, step by step, and decides nothing.
#pragma once

#include "gpu/transfer/queue.h"
#include "plan/plan.h"

typedef struct {
    Run *run;
    const GpuScope *scope; // NULL if no GPU takes part
    TransferQueue *queue;  // NULL if nothing is transferred
} Runner;

// The plan's device workspace, if it has one, is already bound.
Status run_plan(const Runner *runner, Plan *plan);
