// Goes through a chunking, one plan at a time.
#pragma once

#include "base/slabs.h"
#include "plan/chunking/chunking.h"

typedef struct {
    const Chunking *chunking;
    bool samples; // skips plans that need no more workspace than the others
    bool has_ended;
    Box box;
    bool is_repeating; // the box has had one plan; its estimates, or its mirror image, come next
    RoleSet unloaded;  // the inputs that the box may yet need a part of
    Role loading;
    Slabs load;
    int64_t next_slab;
    int64_t plan_count, chunk_count; // the other plans load kept inputs
    double multiply_adds;            // in the plans so far
} ChunkIterator;

void iterator_begin(ChunkIterator *iterator, const Chunking *chunking, bool samples);

// Replaces what is in the plan, which is begun. False if it has ended. A plan's offsets are into
// the chunking's workspace.
bool iterator_next(ChunkIterator *iterator, Plan *plan);

// Where the latest plan's own share of that begins. The plan `depth` before it had the same.
static inline int64_t iterator_share_start(const ChunkIterator *iterator) {
    const Chunking *chunking = iterator->chunking;
    return chunking->kept_bytes +
           (iterator->plan_count - 1) % chunking->depth * chunking->chunk_bytes;
}
