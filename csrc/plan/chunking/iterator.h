// Goes through a tiling, one plan at a time.
#pragma once

#include "base/slabs.h"
#include "plan/chunking/loop_nest.h"

typedef struct {
    const Tiling *tiling;
    bool samples; // skips plans that need no more workspace than the others
    bool has_ended;
    Box box;
    bool is_estimating; // the box's sums are planned, and their estimates come next
    Role next_input;
    Slabs load; // of the input before that one
    int64_t next_slab;
    int64_t plan_count;
    double multiply_adds; // in the plans so far
} Walk;

void walk_begin(Walk *walk, const Tiling *tiling, bool samples);

// False if it has ended. A plan's offsets are into the tiling's workspace.
bool walk_next(Walk *walk, Plan *plan);

// Where the latest plan's own share of that begins. The plan `depth` before it had the same.
static inline int64_t walk_share_start(const Walk *walk) {
    const Tiling *tiling = walk->tiling;
    return tiling->kept_bytes + (walk->plan_count - 1) % tiling->depth * tiling->tile_bytes;
}
