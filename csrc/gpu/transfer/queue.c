#include "gpu/transfer/queue.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/integers.h"

enum {
    SMALLEST_SLAB = 512 << 10,
    SLABS_IN_SMALL_TRANSFER = 4, // so that DMA starts before all of it is copied
    LARGEST_MOVE_BY_KERNEL = 512 << 10,
    WATCH_NANOSECONDS = 2000000,
    NAP_NANOSECONDS = 100000,
};

_Static_assert(COPIER_PLACES >= DIRECTIONS * SLOTS, "each slot has a place in the copier");

static Status order_streams(void *first, void *then, void *event) {
    if (first == then) return STATUS_OK;
    TRY(runtime.record_event(event, first));
    return runtime.stream_wait(then, event);
}

static int slot_of(const Lane *lane, int64_t slab) {
    return (int)((lane->ring->turn + slab) % SLOTS);
}

static bool shares_scopes_stream(const TransferQueue *queue) {
    return queue->lanes[UP].stream == queue->scope->stream.handle;
}

static Status mark_sent_slabs(Lane *lane) {
    for (; lane->slabs_marked < lane->slabs_done; lane->slabs_marked++) {
        const int slot = slot_of(lane, lane->slabs_marked);
        lane->ring->may_be_busy[slot] = true;
        TRY(runtime.record_event(lane->ring->slot_moved[slot], lane->stream));
    }
    return STATUS_OK;
}

static void *spare_event(const TransferQueue *queue) {
    return queue->staging->order_events[MOST_QUEUED];
}

Status transfers_open(TransferQueue **opened, const GpuScope *scope, Run *run, bool overlaps) {
    if (scope->stream.capturing) {
        return fail(STATUS_VALUE_ERROR, "host arrays cannot take part in a CUDA graph; move them "
                                        "with to_device, and pass a device array as out=");
    }
    TransferQueue *queue = malloc(sizeof *queue);
    if (!queue) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    memset(queue, 0, offsetof(TransferQueue, lanes));
    queue->scope = scope;
    queue->run = run;
    Status status = staging_lease(scope, &queue->staging);
    if (status != STATUS_OK) {
        free(queue);
        return status;
    }
    for (Direction direction = UP; direction < DIRECTIONS; direction++) {
        Lane *lane = &queue->lanes[direction];
        memset(lane, 0, offsetof(Lane, transfers));
        lane->ring = &queue->staging->rings[direction];
        lane->stream = overlaps ? lane->ring->stream : scope->stream.handle;
    }
    copier_open(&queue->copier, threads_for(run->threads, MAX_THREADS));
    status = order_streams(scope->stream.handle, queue->lanes[UP].stream, spare_event(queue));
    if (status != STATUS_OK) return transfers_close(queue, status);
    *opened = queue;
    return STATUS_OK;
}

Status transfers_close(TransferQueue *queue, Status status) {
    queue->run->overflowed |= copier_close(&queue->copier);
    if (status == STATUS_OK) status = mark_sent_slabs(&queue->lanes[UP]);
    // The downloads have ended, but only this thread knows it. The workspace is freed in the
    // scope's stream, and compute-sanitizer checks that against what the streams know.
    if (status == STATUS_OK)
        status = order_streams(queue->lanes[DOWN].stream, queue->scope->stream.handle,
                               spare_event(queue));
    for (Lane *lane = queue->lanes; lane < queue->lanes + DIRECTIONS; lane++) {
        if (status != STATUS_OK) gpu_drain(lane->stream);
        lane->ring->turn += lane->slabs_begun;
    }
    staging_return(queue->scope, queue->staging);
    free(queue);
    return status;
}

static Transfer *queue_transfer(Lane *lane) {
    Transfer *transfer = &lane->transfers[lane->transfers_queued++ % MOST_QUEUED];
    transfer->slabs_begun = 0;
    return transfer;
}

static Status cut_into_slots(Lane *lane, Transfer *transfer, const View *on_device,
                             const View *on_host) {
    const int64_t span = view_span(on_device);
    const int64_t bytes = min(max(span / SLABS_IN_SMALL_TRANSFER, SMALLEST_SLAB), SLOT_BYTES);
    // Padding is spread evenly, so a slab has no more than its share.
    slabs_cut(&transfer->slabs, on_device, on_host, bytes * view_size(on_device) / span);
    return ring_make_memory(lane->ring);
}

Status transfers_upload(TransferQueue *queue, const View *to, const View *from) {
    Lane *lane = &queue->lanes[UP];
    return cut_into_slots(lane, queue_transfer(lane), to, from);
}

static Status note_order_of_download(TransferQueue *queue) {
    const Lane *lane = &queue->lanes[DOWN];
    if (shares_scopes_stream(queue)) return STATUS_OK;
    return runtime.record_event(queue->staging->order_events[lane->transfers_queued % MOST_QUEUED],
                                queue->scope->stream.handle);
}

Status transfers_download(TransferQueue *queue, const View *to, const View *from) {
    TRY(note_order_of_download(queue));
    Lane *lane = &queue->lanes[DOWN];
    return cut_into_slots(lane, queue_transfer(lane), from, to);
}

Status transfers_mark(TransferQueue *queue) {
    TRY(note_order_of_download(queue));
    queue_transfer(&queue->lanes[DOWN])->slabs.count = 0;
    return STATUS_OK;
}

Status transfers_await_uploads(TransferQueue *queue) {
    return order_streams(queue->lanes[UP].stream, queue->scope->stream.handle, spare_event(queue));
}

static bool can_begin_slab(const Lane *lane) {
    return lane->transfers_begun < lane->transfers_queued &&
           lane->slabs_begun - lane->slabs_done < SLOTS;
}

// Gives the next slot to the next slab.
static Slab *begin_slab(Lane *lane, int slot) {
    Transfer *transfer = &lane->transfers[lane->transfers_begun % MOST_QUEUED];
    Slab *slab = &lane->slabs[slot];
    slab->is_mark = transfer->slabs.count == 0;
    if (!slab->is_mark) {
        slabs_get(&transfer->slabs, transfer->slabs_begun, &slab->on_device, &slab->on_host);
        view_copy(&slab->in_slot, &slab->on_device);
        slab->in_slot.data = lane->ring->memory + (int64_t)slot * SLOT_BYTES;
    }
    slab->ends_transfer = ++transfer->slabs_begun >= transfer->slabs.count;
    lane->transfers_begun += slab->ends_transfer;
    lane->slabs_begun++;
    return slab;
}

static void end_slab(Lane *lane, const Slab *slab) {
    lane->slabs_done++;
    lane->transfers_done += slab->ends_transfer;
}

// The GPU takes some microseconds to go from a copy engine to a kernel, or back. So what is small,
// and shares a stream with kernels, is moved by one.
static bool is_for_kernel(const TransferQueue *queue, int64_t bytes) {
    return bytes <= LARGEST_MOVE_BY_KERNEL && shares_scopes_stream(queue) &&
           gpu_description(queue->scope->device)->reads_pinned_memory;
}

static Status move(const TransferQueue *queue, Direction direction, char *to, char *from,
                   int64_t bytes) {
    void *stream = queue->lanes[direction].stream;
    if (!is_for_kernel(queue, bytes)) {
        return (direction == UP ? runtime.upload : runtime.download)(to, from, bytes, stream);
    }
    const DeviceCopy copy = {
        .shape = {1, 1, 1, 1, bytes},
        .to = {to, {[COPY_AXES - 1] = 1}, TYPE_U8},
        .from = {from, {[COPY_AXES - 1] = 1}, TYPE_U8},
    };
    return runtime.launch_copy(&copy, stream);
}

static Status fill(TransferQueue *queue, Lane *lane) {
    if (!can_begin_slab(lane)) return STATUS_OK;
    if (lane->slabs_begun - lane->slabs_marked >= SLOTS) TRY(mark_sent_slabs(lane));
    const int slot = slot_of(lane, lane->slabs_begun);
    bool *is_busy = &lane->ring->may_be_busy[slot];
    if (*is_busy) TRY(runtime.query_event(lane->ring->slot_moved[slot], is_busy));
    if (*is_busy) return STATUS_OK;
    const Slab *slab = begin_slab(lane, slot);
    copier_start(&queue->copier, slot, &slab->in_slot, &slab->on_host, false);
    return STATUS_OK;
}

static Status send(TransferQueue *queue, Lane *lane) {
    const int slot = slot_of(lane, lane->slabs_done);
    if (lane->slabs_done == lane->slabs_begun || !copier_is_done(&queue->copier, slot))
        return STATUS_OK;
    const Slab *slab = &lane->slabs[slot];
    int64_t bytes = view_span(&slab->in_slot);
    // The last line's padding goes too, or initcheck objects to a kernel's partial read of it.
    if (slab->on_device.is_staged && (uintptr_t)slab->on_device.data % GPU_ALIGNMENT == 0)
        bytes = round_up(bytes, GPU_ALIGNMENT);
    end_slab(lane, slab);
    TRY(move(queue, UP, slab->on_device.data, slab->in_slot.data, bytes));
    // An event would hold up the next kernel, and a small product's download makes it needless.
    return is_for_kernel(queue, bytes) ? STATUS_OK : mark_sent_slabs(lane);
}

static Status request(TransferQueue *queue, Lane *lane) {
    if (!can_begin_slab(lane)) return STATUS_OK;
    const int64_t place = lane->transfers_begun % MOST_QUEUED;
    if (lane->transfers[place].slabs_begun == 0 && !shares_scopes_stream(queue)) {
        TRY(runtime.stream_wait(lane->stream, queue->staging->order_events[place]));
    }
    const int slot = slot_of(lane, lane->slabs_begun);
    Slab *slab = begin_slab(lane, slot);
    slab->uploads_before = queue->lanes[UP].slabs_done;
    if (!slab->is_mark) {
        TRY(move(queue, DOWN, slab->in_slot.data, slab->on_device.data,
                 view_span(&slab->on_device)));
        queue->run->has_downloaded = true;
        copier_start_touching(&queue->copier, SLOTS + slot, &slab->on_host);
    }
    return runtime.record_event(lane->ring->slot_moved[slot], lane->stream);
}

// DMA writes at half its speed to lines that cores have in their own caches. A few cores'
// caches lose a slot anyway before the ring comes round.
static bool would_stay_cached(const TransferQueue *queue, const Slab *slab) {
    return queue->copier.job.most_helpers + 1 >= SLOTS &&
           !is_for_kernel(queue, view_span(&slab->in_slot));
}

static Status receive(TransferQueue *queue, Lane *lane) {
    const int slot = slot_of(lane, lane->slabs_received);
    if (lane->slabs_received == lane->slabs_begun ||
        !copier_is_done(&queue->copier, SLOTS + slot)) {
        return STATUS_OK;
    }
    bool is_pending = false;
    TRY(runtime.query_event(lane->ring->slot_moved[slot], &is_pending));
    if (is_pending) return STATUS_OK;
    const Slab *slab = &lane->slabs[slot];
    lane->slabs_received++;
    Lane *up = &queue->lanes[UP];
    if (shares_scopes_stream(queue)) up->slabs_marked = max(up->slabs_marked, slab->uploads_before);
    if (slab->is_mark) return STATUS_OK;
    copier_start(&queue->copier, SLOTS + slot, &slab->on_host, &slab->in_slot,
                 would_stay_cached(queue, slab));
    return STATUS_OK;
}

static void release(TransferQueue *queue, Lane *lane) {
    const int slot = slot_of(lane, lane->slabs_done);
    if (lane->slabs_done < lane->slabs_received && copier_is_done(&queue->copier, SLOTS + slot)) {
        end_slab(lane, &lane->slabs[slot]);
    }
}

static int64_t count_moves(const TransferQueue *queue) {
    const Lane *up = &queue->lanes[UP], *down = &queue->lanes[DOWN];
    return up->slabs_begun + up->slabs_done + down->slabs_begun + down->slabs_received +
           down->slabs_done;
}

// A nap may end well after the event that it waits for, so it is only for long waits.
static void wait_a_moment(TransferQueue *queue) {
    const int64_t now = clock_nanoseconds();
    if (queue->idle_since == 0) queue->idle_since = now;
    if (now - queue->idle_since < WATCH_NANOSECONDS) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    }
}

Status transfers_advance(TransferQueue *queue, bool may_idle) {
    Lane *up = &queue->lanes[UP], *down = &queue->lanes[DOWN];
    const int64_t moves = count_moves(queue);
    TRY(send(queue, up));
    TRY(fill(queue, up));
    TRY(request(queue, down));
    TRY(receive(queue, down));
    release(queue, down);
    if (!may_idle || count_moves(queue) != moves || copier_work(&queue->copier)) {
        queue->idle_since = 0;
    } else {
        wait_a_moment(queue);
    }
    return run_check_in(queue->run);
}
