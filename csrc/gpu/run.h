#pragma once

#include "core/run.h"
#include "gpu/buffer.h"

// Runs a plan that involves a GPU, in the order of `stream`. `buffers` holds the memory of the
// caller's device arrays, and NULL for the others.
Status gpu_run_plan(Run *run, Plan *plan, void *stream, Buffer *const buffers[], int buffer_count);
