// The core's entry point: from a problem to its result. It chooses the device and the kernel, fits
// the plan into memory, and tries again another way where that can help.
#pragma once

#include "exec/context.h"

// The problem's views have the caller's shapes. This normalizes it, and may narrow the options.
Status execute_product(Problem *problem, Context *context);

// How a product is to run.
typedef struct {
    Problem *problem;
    Context *context;
    int device;             // the GPU that takes part, or HOST
    const GpuTraits *gpu;   // the one that multiplies, or NULL
    int64_t memory_bytes;   // of that one, or 0
    bool lacked_workspace;  // so nothing has run
    bool has_changed_input; // so it cannot be run again
    Choice choice;
    Plan plan;
    Chunking chunking;
} Execution;

// For looking at one without running it. execution_end must follow, whatever this returns.
Status execution_begin(Execution **execution, Problem *problem, Context *context);
void execution_end(Execution *execution);

// Makes it plan for a GPU that is not at hand. With a memory of 0 bytes, nothing is chunked.
void execution_pretend(Execution *execution, const GpuTraits *gpu, int64_t memory_bytes);

// Goes as far as the plan and its chunking.
Status execution_plan(Execution *execution);

// Goes only as far as the GPU, however small the product is, and the choice that the model makes.
Status execution_choose_untuned(Execution *execution);
