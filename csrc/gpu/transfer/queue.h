// Moves arrays between the host and a GPU. A transfer is ten times faster from pinned memory, so it
// goes slab by slab through a ring of pinned slots, which host threads fill or empty while DMA
// moves others.
//
// Queueing a transfer does nothing yet. The calling thread moves them all on with
// transfers_advance.
#pragma once

#include "base/slabs.h"
#include "gpu/transfer/staging.h"
#include "host/copy.h"
#include "host/run.h"

typedef struct {
    Slabs slabs; // the device's view leads; a mark has none
    int64_t slabs_begun;
} Transfer;

typedef struct {
    View on_device, on_host, in_slot;
    bool is_mark, ends_transfer;
    int64_t uploads_before; // slabs sent before this one was requested
} Slab;

// A slab that goes up is filled and then sent. One that comes down is requested, received and then
// emptied. Each counter says how many have passed such a point, in order.
typedef struct {
    SlotRing *ring;
    void *stream;
    int64_t transfers_queued, transfers_begun, transfers_done;
    int64_t slabs_begun, slabs_received, slabs_done;
    int64_t slabs_marked; // of those sent: an event follows them, or they have arrived
    Transfer transfers[MOST_QUEUED];
    Slab slabs[SLOTS];
} Lane;

// The members are queue.c's.
typedef struct {
    const GpuScope *scope;
    Run *run;
    Staging *staging;
    int64_t idle_since;
    Lane lanes[DIRECTIONS];
    Copier copier;
} TransferQueue;

// With `overlaps`, transfers run on streams of their own, after the work that the scope's has now.
// Otherwise they run in the scope's stream.
Status transfers_open(TransferQueue **opened, const GpuScope *scope, Run *run, bool overlaps);

// Returns `status`, which is the run's so far. If that is a failure, nothing is in flight
// afterwards.
Status transfers_close(TransferQueue *queue, Status status);

// The views have one shape. That on the device is dense but for padding, which an upload may
// overwrite. A download follows the work that the scope's stream has now.
Status transfers_upload(TransferQueue *queue, const View *to, const View *from);
Status transfers_download(TransferQueue *queue, const View *to, const View *from);

// A download of nothing, which shows when the scope's stream has come this far.
Status transfers_mark(TransferQueue *queue);

// Stands for all that is queued in one direction now.
static inline int64_t transfers_ticket(const TransferQueue *queue, Direction direction) {
    return queue->lanes[direction].transfers_queued;
}

// An upload is done once its source has been read, and a download once its target is written.
static inline bool transfers_are_done(const TransferQueue *queue, Direction direction,
                                      int64_t ticket) {
    return queue->lanes[direction].transfers_done >= ticket;
}

// Makes the scope's stream wait for the uploads that are done.
Status transfers_await_uploads(TransferQueue *queue);

// Does what can be done now. If that is nothing and it `may_idle`, it copies a piece or waits a
// moment.
Status transfers_advance(TransferQueue *queue, bool may_idle);
