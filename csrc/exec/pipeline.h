// The chunk loop, which keeps the host's threads, both directions of the link and the kernels busy
// with different chunks.
#pragma once

#include "gpu/transfer/queue.h"
#include "plan/chunking/iterator.h"

typedef struct {
    char *on_device, *on_host;
} Workspace;

// Turns the offsets of the walk's latest plan into addresses.
Status bind_chunk(Plan *plan, const ChunkIterator *iterator, const Workspace *workspace);

// Returns once the result is written. `link` must overlap.
Status pipeline_run(TransferQueue *queue, const Chunking *chunking, const Workspace *workspace);
