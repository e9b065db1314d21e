// The tile loop, which keeps the host's threads, both directions of the link and the kernels busy
// with different tiles.
#pragma once

#include "gpu/transfer/queue.h"
#include "plan/chunking/iterator.h"

typedef struct {
    char *on_device, *on_host;
} Workspace;

// Turns the offsets of the walk's latest plan into addresses.
Status bind_tile(Plan *plan, const Walk *walk, const Workspace *workspace);

// Returns once the result is written. `link` must overlap.
Status pipeline_run(Link *link, const Tiling *tiling, const Workspace *workspace);
