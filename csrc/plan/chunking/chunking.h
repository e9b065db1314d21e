// A product on a GPU is cut into chunks, so that the link and the kernels work at the same time, no
// launch keeps Ctrl-C waiting, and the product fits in memory. Each chunk is a product with a plan
// of its own. Like planning, chunking is a pure function.
#pragma once

#include "plan/plan.h"

enum { CHUNKS_IN_FLIGHT = 6, MAX_LOOPS = MAX_RANK + 1 };

// What several chunks read is brought to the GPU once, and kept there in the kernel's form.
typedef struct {
    bool is_kept;
    int first_loop; // it holds all that this loop and those inside it walk over
    View view;
} Kept;

// A nest of loops over chunks: the batch axes, then M and N in either order, then K.
typedef struct {
    Problem problem;
    Choice choice;
    Role inner; // a if the loop over M is inside that over N, else b
    int64_t chunk[MAX_LOOPS];
    Kept kept[ROLE_COUNT];
    KeptComponents kept_components;
    View sums; // if K is cut, where a chunk's sums grow until they are finished
    // If those may wrap, each chunk is then multiplied again in float64: see
    // problem/formulas/unwrap.h.
    View estimates;
    Choice estimates_choice;
} LoopNest;

typedef struct {
    // What is to be chunked.
    const Problem *problem;
    const Plan *whole;
    const Options *options;
    const GpuTraits *gpu;

    bool is_cut; // if not, the whole plan runs, and the rest is unused
    LoopNest nest;
    int64_t load_bytes; // the most of a kept input that one plan brings

    // If the result overlaps an input, the chunks write here, and this is copied to it at the end.
    bool stages_result;
    View staged_result;

    // The device workspace holds what is kept, and then `depth` plans' own, which take turns.
    int64_t kept_bytes, chunk_bytes;
    int depth;
} Chunking;

// Fills in all but the first four members. False if the smallest chunks exceed `budget` bytes; the
// chunking then has those.
bool chunking_fit(Chunking *chunking, int64_t budget);

// What a product may take of so much memory. The rest is left to the driver and to the pool's
// rounding.
static inline int64_t chunking_budget(int64_t memory_bytes) { return memory_bytes / 8 * 7; }

static inline int64_t chunking_workspace_bytes(const Chunking *chunking) {
    return chunking->kept_bytes + chunking->depth * chunking->chunk_bytes;
}
