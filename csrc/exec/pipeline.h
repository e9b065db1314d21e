// The loop over chunks, which keeps the host's threads, transfers in both directions and the
// kernels busy with different chunks.
#pragma once

#include "exec/runner.h"
#include "plan/chunking/chunking.h"

typedef struct {
    char *on_device, *on_host;
} Workspace;

// Both return once the result is written. The first needs a queue that overlaps.
Status run_chunks_overlapped(const Runner *runner, const Chunking *chunking,
                             const Workspace *workspace);
Status run_chunks_in_turn(const Runner *runner, const Chunking *chunking,
                          const Workspace *workspace);
