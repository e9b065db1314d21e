#pragma once

#include "exec/runner.h"
#include "gpu/memory/buffer.h"
#include "plan/chunking/chunking.h"

// Runs a plan that involves a GPU, in the options' stream. `chunking` is that of a product on the
// GPU, else NULL; it is fitted again if other programs leave too little memory for it. `buffers`
// holds the memory of the caller's device arrays, and NULL for the others.
Status gpu_run_plan(Run *run, Plan *plan, Chunking *chunking, const Options *options,
                    Buffer *const buffers[], int buffer_count);
