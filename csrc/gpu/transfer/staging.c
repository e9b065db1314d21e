#include "gpu/transfer/staging.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/integers.h"
#include "host/limits.h"

enum { RING_BYTES = SLOTS * SLOT_BYTES, MOST_IDLE = 8 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Staging *idle[MAX_GPUS];
static atomic_int_fast64_t pinned_bytes;

int64_t staging_pinned_bytes(void) { return pinned_bytes; }

Status ring_make_memory(SlotRing *ring) {
    if (ring->memory) return STATUS_OK;
    // Memory from cudaMallocHost is ten times slower to get, and stays shared after a fork.
    char *memory =
        mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return fail(STATUS_OUT_OF_MEMORY, "cannot allocate %d bytes of staging memory", RING_BYTES);
    }
    madvise(memory, RING_BYTES, MADV_HUGEPAGE);
    madvise(memory, RING_BYTES, MADV_DONTFORK);
    const Status status = runtime.pin(memory, RING_BYTES);
    if (status == STATUS_OK) {
        ring->memory = memory;
        pinned_bytes += RING_BYTES;
    } else {
        munmap(memory, RING_BYTES);
    }
    return status;
}

static Status create_events(void *events[], int count) {
    for (int i = 0; i < count; i++) TRY(runtime.create_event(&events[i]));
    return STATUS_OK;
}

static void destroy_events(void *events[], int count) {
    for (int i = 0; i < count && events[i]; i++) runtime.destroy_event(events[i]);
}

static Status equip(Staging *staging) {
    for (SlotRing *ring = staging->rings; ring < staging->rings + DIRECTIONS; ring++) {
        TRY(runtime.create_stream(&ring->stream));
        TRY(create_events(ring->slot_moved, SLOTS));
    }
    return create_events(staging->order_events, MOST_QUEUED + 1);
}

static void destroy(Staging *staging) {
    for (SlotRing *ring = staging->rings; ring < staging->rings + DIRECTIONS; ring++) {
        if (ring->stream) runtime.destroy_stream(ring->stream);
        destroy_events(ring->slot_moved, SLOTS);
        if (!ring->memory) continue;
        runtime.unpin(ring->memory);
        munmap(ring->memory, RING_BYTES);
        pinned_bytes -= RING_BYTES;
    }
    destroy_events(staging->order_events, MOST_QUEUED + 1);
    free(staging);
}

Status staging_lease(const GpuScope *scope, Staging **staging) {
    pthread_mutex_lock(&lock);
    *staging = idle[scope->device];
    if (*staging) idle[scope->device] = (*staging)->next;
    pthread_mutex_unlock(&lock);
    if (*staging) return STATUS_OK;

    Staging *made = calloc(1, sizeof *made);
    if (!made) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    const Status status = equip(made);
    if (status == STATUS_OK) {
        *staging = made;
    } else {
        destroy(made);
    }
    return status;
}

static Status await_uploads(const Staging *staging) {
    const SlotRing *ring = &staging->rings[UP];
    for (int slot = 0; slot < SLOTS; slot++) {
        for (bool is_busy = ring->may_be_busy[slot]; is_busy; sched_yield())
            TRY(runtime.query_event(ring->slot_moved[slot], &is_busy));
    }
    return STATUS_OK;
}

static bool keep(int device, Staging *staging, int most_idle) {
    pthread_mutex_lock(&lock);
    staging->next = idle[device];
    int others = 0;
    for (const Staging *other = staging->next; other; other = other->next) others++;
    if (others < most_idle) idle[device] = staging;
    pthread_mutex_unlock(&lock);
    return others < most_idle;
}

// After a failed wait, DMA may still be reading it.
static void destroy_or_keep(int device, Staging *staging, Status of_wait) {
    if (of_wait == STATUS_OK) {
        destroy(staging);
    } else {
        keep(device, staging, INT32_MAX);
    }
}

void staging_return(const GpuScope *scope, Staging *staging) {
    const int64_t affordable = host_spare_bytes() / DIRECTIONS / RING_BYTES;
    if (!keep(scope->device, staging, (int)max(min(affordable, MOST_IDLE), 1)))
        destroy_or_keep(scope->device, staging, await_uploads(staging));
}

Status staging_empty_cache(const GpuScope *scope) {
    pthread_mutex_lock(&lock);
    Staging *staging = idle[scope->device];
    idle[scope->device] = NULL;
    pthread_mutex_unlock(&lock);
    const Status status = runtime.synchronize_device();
    while (staging) {
        Staging *next = staging->next;
        destroy_or_keep(scope->device, staging, status);
        staging = next;
    }
    return status;
}
