#include "gpu/transfer/queue.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/integers.h"

enum {
    SMALLEST_SLAB = 512 << 10,
    SLABS_IN_SMALL_TRANSFER = 4, // so that the link starts before all of it is copied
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

static bool shares_scopes_stream(const Link *link) {
    return link->lanes[UP].stream == link->scope->stream.handle;
}

static Status mark_sent_slabs(Lane *lane) {
    for (; lane->slabs_marked < lane->slabs_done; lane->slabs_marked++) {
        const int slot = slot_of(lane, lane->slabs_marked);
        lane->ring->may_be_busy[slot] = true;
        TRY(runtime.record_event(lane->ring->slot_moved[slot], lane->stream));
    }
    return STATUS_OK;
}

static void *spare_event(const Link *link) { return link->staging->order_events[MOST_QUEUED]; }

Status link_open(Link **opened, const GpuScope *scope, Run *run, bool overlaps) {
    if (scope->stream.capturing) {
        return fail(STATUS_VALUE_ERROR, "host arrays cannot take part in a CUDA graph; move them "
                                        "with to_device, and pass a device array as out=");
    }
    Link *link = malloc(sizeof *link);
    if (!link) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    memset(link, 0, offsetof(Link, lanes));
    link->scope = scope;
    link->run = run;
    Status status = staging_lease(scope, &link->staging);
    if (status != STATUS_OK) {
        free(link);
        return status;
    }
    for (Direction direction = UP; direction < DIRECTIONS; direction++) {
        Lane *lane = &link->lanes[direction];
        memset(lane, 0, offsetof(Lane, transfers));
        lane->ring = &link->staging->rings[direction];
        lane->stream = overlaps ? lane->ring->stream : scope->stream.handle;
    }
    copier_open(&link->copier, threads_for(run->threads, MAX_THREADS));
    status = order_streams(scope->stream.handle, link->lanes[UP].stream, spare_event(link));
    if (status != STATUS_OK) return link_close(link, status);
    *opened = link;
    return STATUS_OK;
}

Status link_close(Link *link, Status status) {
    link->run->overflowed |= copier_close(&link->copier);
    if (status == STATUS_OK) status = mark_sent_slabs(&link->lanes[UP]);
    // The downloads have ended, but only this thread knows it. The workspace is freed in the
    // scope's stream, and compute-sanitizer checks that against what the streams know.
    if (status == STATUS_OK)
        status =
            order_streams(link->lanes[DOWN].stream, link->scope->stream.handle, spare_event(link));
    for (Lane *lane = link->lanes; lane < link->lanes + DIRECTIONS; lane++) {
        if (status != STATUS_OK) gpu_drain(lane->stream);
        lane->ring->turn += lane->slabs_begun;
    }
    staging_return(link->scope, link->staging);
    free(link);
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
    const int64_t bytes =
        smaller(larger(span / SLABS_IN_SMALL_TRANSFER, SMALLEST_SLAB), SLOT_BYTES);
    // Padding is spread evenly, so a slab has no more than its share.
    slabs_cut(&transfer->slabs, on_device, on_host, bytes * view_size(on_device) / span);
    return ring_make_memory(lane->ring);
}

Status link_upload(Link *link, const View *to, const View *from) {
    Lane *lane = &link->lanes[UP];
    return cut_into_slots(lane, queue_transfer(lane), to, from);
}

static Status note_order_of_download(Link *link) {
    const Lane *lane = &link->lanes[DOWN];
    if (shares_scopes_stream(link)) return STATUS_OK;
    return runtime.record_event(link->staging->order_events[lane->transfers_queued % MOST_QUEUED],
                                link->scope->stream.handle);
}

Status link_download(Link *link, const View *to, const View *from) {
    TRY(note_order_of_download(link));
    Lane *lane = &link->lanes[DOWN];
    return cut_into_slots(lane, queue_transfer(lane), from, to);
}

Status link_mark(Link *link) {
    TRY(note_order_of_download(link));
    queue_transfer(&link->lanes[DOWN])->slabs.count = 0;
    return STATUS_OK;
}

Status link_await_uploads(Link *link) {
    return order_streams(link->lanes[UP].stream, link->scope->stream.handle, spare_event(link));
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
static bool is_for_kernel(const Link *link, int64_t bytes) {
    return bytes <= LARGEST_MOVE_BY_KERNEL && shares_scopes_stream(link) &&
           gpu_description(link->scope->device)->reads_pinned_memory;
}

static Status move(const Link *link, Direction direction, char *to, char *from, int64_t bytes) {
    void *stream = link->lanes[direction].stream;
    if (!is_for_kernel(link, bytes)) {
        return (direction == UP ? runtime.upload : runtime.download)(to, from, bytes, stream);
    }
    const DeviceCopy copy = {
        .shape = {1, 1, 1, 1, bytes},
        .to = {to, {[COPY_AXES - 1] = 1}, TYPE_U8},
        .from = {from, {[COPY_AXES - 1] = 1}, TYPE_U8},
    };
    return runtime.launch_copy(&copy, stream);
}

static Status fill(Link *link, Lane *lane) {
    if (!can_begin_slab(lane)) return STATUS_OK;
    if (lane->slabs_begun - lane->slabs_marked >= SLOTS) TRY(mark_sent_slabs(lane));
    const int slot = slot_of(lane, lane->slabs_begun);
    bool *is_busy = &lane->ring->may_be_busy[slot];
    if (*is_busy) TRY(runtime.query_event(lane->ring->slot_moved[slot], is_busy));
    if (*is_busy) return STATUS_OK;
    const Slab *slab = begin_slab(lane, slot);
    copier_start(&link->copier, slot, &slab->in_slot, &slab->on_host, false);
    return STATUS_OK;
}

static Status send(Link *link, Lane *lane) {
    const int slot = slot_of(lane, lane->slabs_done);
    if (lane->slabs_done == lane->slabs_begun || !copier_is_done(&link->copier, slot))
        return STATUS_OK;
    const Slab *slab = &lane->slabs[slot];
    int64_t bytes = view_span(&slab->in_slot);
    // The last line's padding goes too, or initcheck objects to a kernel's partial read of it.
    if (slab->on_device.is_staged && (uintptr_t)slab->on_device.data % GPU_ALIGNMENT == 0)
        bytes = round_up(bytes, GPU_ALIGNMENT);
    end_slab(lane, slab);
    TRY(move(link, UP, slab->on_device.data, slab->in_slot.data, bytes));
    // An event would hold up the next kernel, and a small product's download makes it needless.
    return is_for_kernel(link, bytes) ? STATUS_OK : mark_sent_slabs(lane);
}

static Status request(Link *link, Lane *lane) {
    if (!can_begin_slab(lane)) return STATUS_OK;
    const int64_t place = lane->transfers_begun % MOST_QUEUED;
    if (lane->transfers[place].slabs_begun == 0 && !shares_scopes_stream(link)) {
        TRY(runtime.stream_wait(lane->stream, link->staging->order_events[place]));
    }
    const int slot = slot_of(lane, lane->slabs_begun);
    Slab *slab = begin_slab(lane, slot);
    slab->uploads_before = link->lanes[UP].slabs_done;
    if (!slab->is_mark) {
        TRY(move(link, DOWN, slab->in_slot.data, slab->on_device.data,
                 view_span(&slab->on_device)));
        link->run->has_downloaded = true;
        copier_start_touching(&link->copier, SLOTS + slot, &slab->on_host);
    }
    return runtime.record_event(lane->ring->slot_moved[slot], lane->stream);
}

// The link writes at half its speed to lines that cores have in their own caches. A few cores'
// caches lose a slot anyway before the ring comes round.
static bool would_stay_cached(const Link *link, const Slab *slab) {
    return link->copier.job.most_helpers + 1 >= SLOTS &&
           !is_for_kernel(link, view_span(&slab->in_slot));
}

static Status receive(Link *link, Lane *lane) {
    const int slot = slot_of(lane, lane->slabs_received);
    if (lane->slabs_received == lane->slabs_begun || !copier_is_done(&link->copier, SLOTS + slot)) {
        return STATUS_OK;
    }
    bool is_pending = false;
    TRY(runtime.query_event(lane->ring->slot_moved[slot], &is_pending));
    if (is_pending) return STATUS_OK;
    const Slab *slab = &lane->slabs[slot];
    lane->slabs_received++;
    Lane *up = &link->lanes[UP];
    if (shares_scopes_stream(link))
        up->slabs_marked = larger(up->slabs_marked, slab->uploads_before);
    if (slab->is_mark) return STATUS_OK;
    copier_start(&link->copier, SLOTS + slot, &slab->on_host, &slab->in_slot,
                 would_stay_cached(link, slab));
    return STATUS_OK;
}

static void release(Link *link, Lane *lane) {
    const int slot = slot_of(lane, lane->slabs_done);
    if (lane->slabs_done < lane->slabs_received && copier_is_done(&link->copier, SLOTS + slot)) {
        end_slab(lane, &lane->slabs[slot]);
    }
}

static int64_t count_moves(const Link *link) {
    const Lane *up = &link->lanes[UP], *down = &link->lanes[DOWN];
    return up->slabs_begun + up->slabs_done + down->slabs_begun + down->slabs_received +
           down->slabs_done;
}

// A nap may end well after the event that it waits for, so it is only for long waits.
static void wait_a_moment(Link *link) {
    const int64_t now = clock_nanoseconds();
    if (link->idle_since == 0) link->idle_since = now;
    if (now - link->idle_since < WATCH_NANOSECONDS) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    }
}

Status link_advance(Link *link, bool may_idle) {
    Lane *up = &link->lanes[UP], *down = &link->lanes[DOWN];
    const int64_t moves = count_moves(link);
    TRY(send(link, up));
    TRY(fill(link, up));
    TRY(request(link, down));
    TRY(receive(link, down));
    release(link, down);
    if (!may_idle || count_moves(link) != moves || copier_work(&link->copier)) {
        link->idle_since = 0;
    } else {
        wait_a_moment(link);
    }
    return run_check_in(link->run);
}
