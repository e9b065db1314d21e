#include "gpu/memory/buffer.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/integers.h"
#include "gpu/memory/pool.h"
#include "gpu/runtime/peers.h"

struct Buffer {
    Allocation memory;  // only if it is the pool's; first, for pool_retire
    Loan loan;          // only if it is borrowed
    bool is_with_owner; // whose stream follows the last use, so nothing need keep it alive
    int device;
    uint64_t last_stream_id;
    void *event; // follows the last use, unless that was of the pool's memory on the legacy stream
    bool exported;
    Buffer *next;
};

static const uint64_t NO_STREAM = UINT64_MAX;

// Guards every buffer's stream and event, and the queue.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// Destroyed borrowed buffers that the GPU may still be reading, oldest first.
static Buffer *_Atomic oldest_parting;
static Buffer *newest_parting;
static atomic_int_fast64_t parting_bytes;

static Status record(Buffer *buffer, const Stream *stream) {
    if (!buffer->event) TRY(runtime.create_event(&buffer->event));
    return runtime.record_event(buffer->event, stream->handle);
}

static Status switch_stream(Buffer *buffer, const Stream *stream) {
    if (buffer->last_stream_id == stream->id) return STATUS_OK;
    if (buffer->last_stream_id == LEGACY_STREAM.id) TRY(record(buffer, &LEGACY_STREAM));
    // There is no event before the first use, or if making it failed and that use was waited for.
    if (buffer->event) TRY(runtime.stream_wait(stream->handle, buffer->event));
    buffer->last_stream_id = stream->id;
    return STATUS_OK;
}

Status buffer_acquire(Buffer *buffer, const Stream *stream) {
    // A graph cannot wait for work outside it. Whoever replays it orders the two.
    if (stream->capturing) return STATUS_OK;
    pthread_mutex_lock(&lock);
    const Status status = switch_stream(buffer, stream);
    pthread_mutex_unlock(&lock);
    return status;
}

Status buffer_mark_used(Buffer *buffer, const Stream *stream, bool libraries_follow) {
    Status status = STATUS_OK;
    pthread_mutex_lock(&lock);
    buffer->is_with_owner = buffer->loan.is_stream_ordered && libraries_follow;
    if (stream->capturing) {
        buffer->exported = true; // the graph may be replayed on any stream
    } else if (!buffer->is_with_owner || !buffer->loan.is_for_one_call) {
        // Another thread may have used the buffer meanwhile, and the event must cover that too.
        status = switch_stream(buffer, stream);
        const bool leaves_event = stream->id != LEGACY_STREAM.id || buffer->loan.owner;
        if (status == STATUS_OK && leaves_event) status = record(buffer, stream);
    }
    pthread_mutex_unlock(&lock);
    if (status != STATUS_OK) gpu_drain(stream->handle);
    return status;
}

static void discard(Buffer *buffer) {
    if (buffer->event) runtime.destroy_event(buffer->event);
    free(buffer);
}

static Status start_life(Buffer *buffer, const GpuScope *scope) {
    const Stream *stream = &scope->stream;
    if (stream->capturing && !buffer->loan.owner) {
        return fail(STATUS_VALUE_ERROR, "an array cannot be allocated while the stream is "
                                        "capturing a CUDA graph; pass a device array as out=");
    }
    if (!stream->capturing) buffer->last_stream_id = stream->id;
    buffer->memory.stream_id = stream->id;
    if (!buffer->loan.owner)
        TRY(pool_allocate(scope, buffer->memory.bytes, &buffer->memory.address));
    const Status status = buffer_mark_used(buffer, stream, false);
    if (status != STATUS_OK && buffer->memory.address)
        pool_release(scope, buffer->memory.address, buffer->memory.bytes);
    return status;
}

static Status create(const Buffer *model, void *stream, Buffer **created) {
    Buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    *buffer = *model;
    if (buffer->loan.is_stream_ordered) {
        *created = buffer;
        return STATUS_OK;
    }
    GpuScope scope;
    Status status = gpu_enter(&scope, buffer->device, stream);
    const bool has_entered = status == STATUS_OK;
    if (has_entered) status = start_life(buffer, &scope);
    if (status == STATUS_OK) {
        *created = buffer;
    } else {
        discard(buffer);
    }
    if (has_entered) gpu_leave(&scope);
    return status;
}

Status buffer_allocate(int device, void *stream, int64_t bytes, Buffer **buffer, char **address) {
    // Kernels fetch the whole aligned chunk that holds an array's last element.
    bytes = round_up(max(bytes, 1), GPU_ALIGNMENT);
    TRY(create(&(Buffer){.device = device, .memory.bytes = bytes}, stream, buffer));
    *address = (*buffer)->memory.address;
    return STATUS_OK;
}

Status buffer_borrow(int device, const Loan *loan, Buffer **buffer) {
    Buffer model = {.device = device,
                    .loan = *loan,
                    .is_with_owner = loan->is_stream_ordered,
                    .last_stream_id = NO_STREAM};
    model.loan.bytes = max(loan->bytes, 1);
    return create(&model, loan->stream, buffer);
}

Status buffer_export(Buffer *buffer, const Options *consumer) {
    GpuScope scope;
    TRY(gpu_enter(&scope, buffer->device, consumer ? consumer->stream : NULL));
    buffer->exported = true;
    Status status = consumer ? peers_come_before(&scope, consumer) : STATUS_OK;
    if (consumer && status == STATUS_OK) status = buffer_acquire(buffer, &scope.stream);
    gpu_leave(&scope);
    return status;
}

bool buffer_is_exported(const Buffer *buffer) { return buffer->exported; }

int64_t buffer_bytes(const Buffer *buffer) { return buffer->memory.bytes; }

Status buffer_is_watched(const Buffer *buffer, void *stream, bool *is_watched) {
    GpuScope scope;
    TRY(gpu_enter(&scope, buffer->device, stream));
    *is_watched = !buffer->loan.owner && !buffer->exported && !scope.stream.capturing;
    gpu_leave(&scope);
    return STATUS_OK;
}

// The pool reuses memory without delay only in the stream that freed it, so it goes back to the one
// that allocated it. Otherwise a loop that never waits would take new memory each time round.
static bool free_in_own_stream(Buffer *buffer, const GpuScope *legacy) {
    const bool is_legacys = buffer->memory.stream_id == LEGACY_STREAM.id;
    const bool was_in_legacy = buffer->last_stream_id == LEGACY_STREAM.id;
    if ((is_legacys || was_in_legacy) && !runtime.legacy_stream_is_usable()) return false;
    if (is_legacys) {
        if (switch_stream(buffer, &LEGACY_STREAM) != STATUS_OK) return false;
        pool_release(legacy, buffer->memory.address, buffer->memory.bytes);
        discard(buffer);
        return true;
    }
    if (was_in_legacy && record(buffer, &LEGACY_STREAM) != STATUS_OK) return false;
    buffer->memory.event = buffer->event;
    pool_release_later(buffer->device, &buffer->memory);
    return true;
}

static void return_to_pool(Buffer *buffer) {
    GpuScope legacy;
    const bool has_entered = gpu_enter(&legacy, buffer->device, NULL) == STATUS_OK;
    if (!has_entered || buffer->exported || !free_in_own_stream(buffer, &legacy)) {
        if (buffer->event) runtime.destroy_event(buffer->event);
        pool_retire(buffer->device, &buffer->memory);
    }
    if (has_entered) gpu_leave(&legacy);
}

static void *return_to_owner(Buffer *buffer) {
    void *owner = buffer->loan.owner;
    GpuScope scope;
    const bool has_entered = buffer->event && gpu_enter(&scope, buffer->device, NULL) == STATUS_OK;
    discard(buffer);
    if (has_entered) gpu_leave(&scope);
    return owner;
}

static void queue_for_owner(Buffer *buffer) {
    pthread_mutex_lock(&lock);
    if (oldest_parting) {
        newest_parting->next = buffer;
    } else {
        oldest_parting = buffer;
    }
    newest_parting = buffer;
    parting_bytes += buffer->loan.bytes;
    pthread_mutex_unlock(&lock);
}

void *buffer_destroy(Buffer *buffer) {
    if (!gpu_is_started()) {
        free(buffer); // a forked child must not call CUDA, nor let the owner do so
    } else if (buffer->is_with_owner) {
        return return_to_owner(buffer);
    } else if (buffer->loan.owner) {
        queue_for_owner(buffer);
    } else {
        return_to_pool(buffer);
    }
    return NULL;
}

int64_t buffer_parting_bytes(void) { return gpu_is_started() ? parting_bytes : 0; }

void *buffer_take_idle_owner(void) {
    if (!oldest_parting || !gpu_is_started()) return NULL;
    pthread_mutex_lock(&lock);
    void *owner = NULL;
    Buffer *buffer = oldest_parting;
    GpuScope scope;
    const bool has_entered = buffer && gpu_enter(&scope, buffer->device, NULL) == STATUS_OK;
    bool is_pending = false;
    if (!has_entered ||
        (buffer->event && runtime.query_event(buffer->event, &is_pending) != STATUS_OK))
        is_pending = !gpu_is_lost(); // a lost GPU reads nothing any more
    if (buffer && !is_pending) {
        oldest_parting = buffer->next;
        parting_bytes -= buffer->loan.bytes;
        owner = buffer->loan.owner;
        discard(buffer);
    }
    if (has_entered) gpu_leave(&scope);
    pthread_mutex_unlock(&lock);
    return owner;
}
