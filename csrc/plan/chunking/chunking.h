// A product on a GPU is cut into chunks, so that transfers and kernels run at the same time, no
// launch keeps Ctrl-C waiting, and the product fits in memory. Each chunk is a product with a plan
// of its own. Like planning, chunking is a pure function.
#pragma once

#include "plan/chunking/loop_nest.h"

enum { CHUNKS_IN_FLIGHT = 6 };

// In seconds. Ctrl-C waits for the chunks in flight.
static const double LONGEST_CHUNK = 8e-3;

typedef struct {
    // What is to be chunked.
    const Problem *problem;
    const Choice *choice;
    const Plan *whole;
    const Options *options;
    const GpuTraits *gpu;

    bool is_cut;     // if not, the whole plan runs, and the rest is unused
    bool is_cramped; // its chunks are smaller than they would be with more memory
    LoopNest nest;
    int64_t load_bytes; // the most of a kept input that one plan brings

    // If the result overlaps an input, the chunks write here, and this is copied to it at the end.
    bool stages_result;
    View staged_result;

    // The device workspace holds what is kept, and then `depth` plans' own, which take turns.
    int64_t kept_bytes, chunk_bytes;
    int depth;
} Chunking;

static inline int64_t chunking_workspace_bytes(const Chunking *chunking) {
    return chunking->kept_bytes + chunking->depth * chunking->chunk_bytes;
}
