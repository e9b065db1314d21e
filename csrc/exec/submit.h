// Gives a plan what it needs to run: its GPU and stream, its workspace, and its arrays' order.
#pragma once

#include "gpu/memory/buffer.h"
#include "host/run.h"
#include "plan/chunking/chunking.h"

typedef struct {
    Plan *plan;
    // That of a product, or NULL for a copy. It is fitted again if other programs leave too little
    // memory for it.
    Chunking *chunking;
    const Options *options;
    Buffer *const *buffers; // ROLE_COUNT: the memory of the device arrays that it touches, or NULL
    char *workspace;     // on the GPU, if the caller has its own allocator; else the pool gives it
    bool has_started;    // is set once it has its workspace on a GPU
    bool has_downloaded; // is set if anything may have been written to the host
} Submission;

int64_t submission_workspace_bytes(const Submission *submission);

// `run` has its check_in and waits_after_each_step, and is otherwise zero.
Status submit(Submission *submission, Run *run);
