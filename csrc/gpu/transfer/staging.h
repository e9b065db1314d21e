// What a call needs for transfers, and is too slow to make each time: for each direction, a ring
// of pinned slots, a stream and events.
#pragma once

#include "gpu/runtime/device.h"

typedef enum { UP, DOWN, DIRECTIONS } Direction;

enum { SLOTS = 8, SLOT_BYTES = 4 << 20, MOST_QUEUED = 72 };

typedef struct {
    char *memory; // NULL until it is first needed
    void *stream;
    void *slot_moved[SLOTS]; // events: DMA has finished with the slot
    bool may_be_busy[SLOTS]; // its event has not been seen to pass
    int64_t turn; // slots used so far, so that a call need not wait for the one before it
} SlotRing;

typedef struct Staging {
    SlotRing rings[DIRECTIONS];
    void *order_events[MOST_QUEUED + 1]; // between the rings' streams and the caller's
    struct Staging *next;
} Staging;

// Each call has one to itself. Its last uploads may still be under way when it is returned.
Status staging_lease(const GpuScope *scope, Staging **staging);
void staging_return(const GpuScope *scope, Staging *staging);

Status ring_make_memory(SlotRing *ring);

// Waits for the GPU, and frees those that are not leased.
Status staging_empty_cache(const GpuScope *scope);

int64_t staging_pinned_bytes(void);
