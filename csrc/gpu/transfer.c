// The link runs ten times faster from pinned memory, so data goes through a ring of pinned slots:
// host threads convert and gather one slab while the link moves another.
#include "gpu/transfer.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "core/host_copy.h"
#include "core/integers.h"

enum { SLOTS = 4, SLOT_BYTES = 8 << 20, RING_BYTES = SLOTS * SLOT_BYTES };

typedef struct Ring {
    char *memory;
    void *slot_moved[SLOTS]; // events: the link has finished with the slot
    int64_t turn;            // where the next upload starts, so that it need not wait for the last
    struct Ring *next;
} Ring;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Ring *idle_rings[MAX_GPUS];

static Status equip(Ring *ring) {
    // Memory from cudaMallocHost is ten times slower to get, and stays shared after a fork.
    ring->memory =
        mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (ring->memory == MAP_FAILED) {
        return fail(STATUS_OUT_OF_MEMORY, "cannot allocate %d bytes of staging memory", RING_BYTES);
    }
    madvise(ring->memory, RING_BYTES, MADV_HUGEPAGE);
    madvise(ring->memory, RING_BYTES, MADV_DONTFORK);
    for (int slot = 0; slot < SLOTS; slot++) TRY(runtime.create_event(&ring->slot_moved[slot]));
    return runtime.pin(ring->memory, RING_BYTES);
}

static Status create_ring(Ring **created) {
    Ring *ring = calloc(1, sizeof *ring);
    if (!ring) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    const Status status = equip(ring);
    if (status == STATUS_OK) {
        *created = ring;
        return STATUS_OK;
    }
    for (int slot = 0; slot < SLOTS && ring->slot_moved[slot]; slot++) {
        runtime.destroy_event(ring->slot_moved[slot]);
    }
    if (ring->memory != MAP_FAILED) munmap(ring->memory, RING_BYTES);
    free(ring);
    return status;
}

static Status lease_ring(const GpuScope *scope, Ring **ring) {
    if (scope->stream.capturing) {
        return fail(STATUS_VALUE_ERROR, "host arrays cannot take part in a CUDA graph; move them "
                                        "with to_device, and pass a device array as out=");
    }
    pthread_mutex_lock(&lock);
    *ring = idle_rings[scope->device];
    if (*ring) idle_rings[scope->device] = (*ring)->next;
    pthread_mutex_unlock(&lock);
    return *ring ? STATUS_OK : create_ring(ring);
}

static void return_ring(const GpuScope *scope, Ring *ring) {
    pthread_mutex_lock(&lock);
    ring->next = idle_rings[scope->device];
    idle_rings[scope->device] = ring;
    pthread_mutex_unlock(&lock);
}

// A transfer, cut along one axis into slabs that each fit a slot.
typedef struct {
    View on_device, on_host;
    int axis;
    int64_t slab_length, slabs_along_axis, slab_count;
    Ring *ring;
    void *stream;
} Transfer;

typedef struct {
    char *device_address;
    View in_slot, on_host;
    void *moved;
} Slab;

static Status begin(Transfer *transfer, const GpuScope *scope, const View *on_device,
                    const View *on_host) {
    *transfer = (Transfer){*on_device, *on_host, .stream = scope->stream.handle};
    const View *view = &transfer->on_device;
    views_simplify(&transfer->on_device, &transfer->on_host);
    while (view->strides[transfer->axis] > SLOT_BYTES) transfer->axis++;
    transfer->slab_length = SLOT_BYTES / view->strides[transfer->axis];
    transfer->slabs_along_axis = divide_up(view->shape[transfer->axis], transfer->slab_length);
    transfer->slab_count = view_count(view, transfer->axis) * transfer->slabs_along_axis;
    return lease_ring(scope, &transfer->ring);
}

static View cut(const Transfer *transfer, const View *whole, int64_t index) {
    const int axis = transfer->axis;
    const int64_t start = index % transfer->slabs_along_axis * transfer->slab_length;
    View part = *whole;
    part.data = view_address(whole, axis, index / transfer->slabs_along_axis) +
                start * whole->strides[axis];
    for (int outer = 0; outer < axis; outer++) part.shape[outer] = 1;
    part.shape[axis] = smaller(transfer->slab_length, whole->shape[axis] - start);
    return part;
}

static Slab slab_at(const Transfer *transfer, int64_t index) {
    const int64_t slot = (transfer->ring->turn + index) % SLOTS;
    Slab slab = {
        .in_slot = cut(transfer, &transfer->on_device, index),
        .on_host = cut(transfer, &transfer->on_host, index),
        .moved = transfer->ring->slot_moved[slot],
    };
    slab.device_address = slab.in_slot.data;
    slab.in_slot.data = transfer->ring->memory + slot * SLOT_BYTES;
    return slab;
}

static Status send_slabs(const Transfer *transfer, Run *run) {
    for (int64_t index = 0; index < transfer->slab_count; index++) {
        const Slab slab = slab_at(transfer, index);
        TRY(runtime.host_wait(slab.moved));
        run->overflowed |= host_copy(&slab.in_slot, &slab.on_host, run->threads);
        TRY(runtime.upload(slab.device_address, slab.in_slot.data, view_span(&slab.in_slot),
                           transfer->stream));
        TRY(runtime.record_event(slab.moved, transfer->stream));
    }
    return STATUS_OK;
}

static Status request_slab(const Transfer *transfer, int64_t index) {
    const Slab slab = slab_at(transfer, index);
    // An upload on another stream may still be reading the slot.
    TRY(runtime.stream_wait(transfer->stream, slab.moved));
    TRY(runtime.download(slab.in_slot.data, slab.device_address, view_span(&slab.in_slot),
                         transfer->stream));
    return runtime.record_event(slab.moved, transfer->stream);
}

static Status receive_slabs(const Transfer *transfer, const Run *run) {
    int64_t requested = 0;
    for (int64_t index = 0; index < transfer->slab_count; index++) {
        while (requested < smaller(index + SLOTS, transfer->slab_count)) {
            TRY(request_slab(transfer, requested++));
        }
        const Slab slab = slab_at(transfer, index);
        TRY(runtime.host_wait(slab.moved));
        host_copy(&slab.on_host, &slab.in_slot, run->threads);
    }
    return STATUS_OK;
}

static Status end(Transfer *transfer, const GpuScope *scope, Status status) {
    transfer->ring->turn += transfer->slab_count;
    return_ring(scope, transfer->ring);
    return status;
}

Status gpu_upload(const GpuScope *scope, const View *to, const View *from, Run *run) {
    Transfer transfer;
    TRY(begin(&transfer, scope, to, from));
    return end(&transfer, scope, send_slabs(&transfer, run));
}

Status gpu_download(const GpuScope *scope, const View *to, const View *from, const Run *run) {
    Transfer transfer;
    TRY(begin(&transfer, scope, from, to));
    return end(&transfer, scope, receive_slabs(&transfer, run));
}
