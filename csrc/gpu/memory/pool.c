#include "gpu/memory/pool.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/integers.h"

// Waiting for the whole GPU stalls the caller, so it is put off until this much can be reclaimed.
enum { RETIRED_BYTES_LIMIT = 256 << 20, SMALLEST_ALLOCATION = 512 };

// Going to the driver and back costs a third of a small product's call, so a few small allocations
// that the legacy stream has freed are kept for it.
enum { SPARES = 8, LARGEST_SPARE = 1 << 20 };

typedef struct {
    char *address;
    int64_t bytes;
} Spare;

typedef struct {
    void *_Atomic handle;
    atomic_int_fast64_t used_bytes, retired_bytes;
    Allocation *_Atomic retired, *_Atomic deferred;
    Spare spares[SPARES];
    int next_spare;
} Pool;

static Pool pools[MAX_GPUS];
static pthread_mutex_t creation_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;

static bool pool_exists(int device) { return pools[device].handle != NULL; }

static Status create_once(int device) {
    if (pool_exists(device)) return STATUS_OK;
    pthread_mutex_lock(&creation_lock);
    void *handle = pools[device].handle;
    const Status status = handle ? STATUS_OK : runtime.create_pool(device, &handle);
    pools[device].handle = handle;
    pthread_mutex_unlock(&creation_lock);
    return status;
}

static bool may_be_spare(const GpuScope *scope, int64_t bytes) {
    return scope->stream.id == LEGACY_STREAM.id && bytes <= LARGEST_SPARE;
}

// Keeps `spare`, which may be empty, and returns the one that it displaces.
static Spare exchange_spare(Pool *pool, Spare spare) {
    pthread_mutex_lock(&spares_lock);
    const Spare displaced = pool->spares[pool->next_spare];
    pool->spares[pool->next_spare] = spare;
    pool->next_spare = (pool->next_spare + 1) % SPARES;
    pthread_mutex_unlock(&spares_lock);
    return displaced;
}

static char *take_spare(Pool *pool, int64_t bytes) {
    char *address = NULL;
    pthread_mutex_lock(&spares_lock);
    for (Spare *spare = pool->spares; !address && spare < pool->spares + SPARES; spare++) {
        if (spare->bytes != bytes) continue;
        address = spare->address;
        *spare = (Spare){0};
    }
    pthread_mutex_unlock(&spares_lock);
    return address;
}

static int64_t footprint(const Allocation *allocation) {
    return max(allocation->bytes, SMALLEST_ALLOCATION);
}

static void push(Allocation *_Atomic *list, Allocation *allocation) {
    allocation->next = *list;
    while (!atomic_compare_exchange_weak(list, &allocation->next, allocation)) continue;
}

static void retire(Pool *pool, Allocation *allocation) {
    pool->retired_bytes += footprint(allocation);
    push(&pool->retired, allocation);
}

// What CUDA does not take back now is offered again after the next wait.
static void release(Pool *pool, Spare memory, void *stream) {
    if (!memory.address || runtime.release(memory.address, stream) == STATUS_OK) return;
    Allocation *allocation = malloc(sizeof *allocation);
    if (!allocation) return;
    *allocation = (Allocation){.address = memory.address, .bytes = memory.bytes};
    retire(pool, allocation);
}

void pool_release(const GpuScope *scope, char *address, int64_t bytes) {
    Pool *pool = &pools[scope->device];
    pool->used_bytes -= bytes;
    const Spare memory = {address, bytes};
    release(pool, may_be_spare(scope, bytes) ? exchange_spare(pool, memory) : memory,
            scope->stream.handle);
}

void pool_retire(int device, Allocation *allocation) {
    pools[device].used_bytes -= allocation->bytes;
    retire(&pools[device], allocation);
}

void pool_release_later(int device, Allocation *allocation) {
    pools[device].used_bytes -= allocation->bytes;
    push(&pools[device].deferred, allocation);
}

static bool can_release_in(const Stream *stream, const Allocation *allocation) {
    if (allocation->stream_id == stream->id)
        return runtime.stream_wait(stream->handle, allocation->event) == STATUS_OK;
    bool is_pending = true;
    return runtime.query_event(allocation->event, &is_pending) == STATUS_OK && !is_pending;
}

// With no `stream`, all of it retires.
static void release_deferred(Pool *pool, const Stream *stream) {
    if (!pool->deferred) return;
    for (Allocation *each = atomic_exchange(&pool->deferred, NULL), *next = NULL; each;
         each = next) {
        next = each->next;
        if (stream && !can_release_in(stream, each)) {
            push(&pool->deferred, each);
            continue;
        }
        runtime.destroy_event(each->event);
        if (stream && runtime.release(each->address, stream->handle) == STATUS_OK) {
            free(each);
        } else {
            retire(pool, each);
        }
    }
}

Status pool_synchronize(const GpuScope *scope) {
    Pool *pool = &pools[scope->device];
    release_deferred(pool, NULL);
    // Only what retired before the wait began is known to be idle after it.
    Allocation *allocation = atomic_exchange(&pool->retired, NULL);
    Status status = runtime.synchronize_device();
    while (allocation) {
        Allocation *next = allocation->next;
        pool->retired_bytes -= footprint(allocation);
        if (status == STATUS_OK)
            status = runtime.release(allocation->address, scope->stream.handle);
        if (status == STATUS_OK) {
            free(allocation);
        } else {
            retire(pool, allocation);
        }
        allocation = next;
    }
    return status;
}

Status pool_empty_cache(const GpuScope *scope) {
    Pool *pool = &pools[scope->device];
    for (int i = 0; i < SPARES; i++)
        release(pool, exchange_spare(pool, (Spare){0}), LEGACY_STREAM.handle);
    TRY(pool_synchronize(scope));
    TRY(runtime.synchronize_stream(scope->stream.handle)); // the pool must see those frees done
    return pool_exists(scope->device) ? runtime.trim_pool(pool->handle) : STATUS_OK;
}

static Status try_to_allocate(const GpuScope *scope, int64_t bytes, char **address) {
    // The driver takes its time to refuse what can never fit.
    if (bytes > gpu_description(scope->device)->memory_bytes) return STATUS_OUT_OF_MEMORY;
    Pool *pool = &pools[scope->device];
    *address = may_be_spare(scope, bytes) ? take_spare(pool, bytes) : NULL;
    if (!*address)
        TRY(runtime.allocate(pool->handle, bytes, scope->stream.handle, (void **)address));
    pool->used_bytes += bytes;
    return STATUS_OK;
}

Status pool_allocate(const GpuScope *scope, int64_t bytes, char **address) {
    TRY(create_once(scope->device));
    const bool may_wait = !scope->stream.capturing;
    if (may_wait) release_deferred(&pools[scope->device], &scope->stream);
    if (may_wait && pools[scope->device].retired_bytes > RETIRED_BYTES_LIMIT &&
        runtime.legacy_stream_is_usable()) {
        TRY(pool_synchronize(scope));
    }
    Status status = try_to_allocate(scope, bytes, address);
    if (status == STATUS_OUT_OF_MEMORY && may_wait) {
        TRY(pool_empty_cache(scope));
        status = try_to_allocate(scope, bytes, address);
        // A failed attempt leaves the pool holding what it had gathered so far.
        if (status == STATUS_OUT_OF_MEMORY) TRY(pool_empty_cache(scope));
    }
    if (status != STATUS_OUT_OF_MEMORY) return status;
    int64_t free_bytes = 0;
    TRY(runtime.free_memory(&free_bytes));
    return fail(STATUS_OUT_OF_MEMORY,
                "cannot allocate %s%" PRId64 " bytes on GPU %d, which has %" PRId64 " bytes free",
                bytes >= IMPOSSIBLE_SIZE ? "more than " : "", bytes, scope->device, free_bytes);
}

Status pool_measure(const GpuScope *scope, MemoryUse *use) {
    Pool *pool = &pools[scope->device];
    int64_t reserved = 0;
    if (pool_exists(scope->device)) TRY(runtime.pool_bytes(pool->handle, &reserved));
    use->used = pool->used_bytes;
    use->cached = max(reserved - use->used, 0);
    use->total = gpu_description(scope->device)->memory_bytes;
    return runtime.free_memory(&use->free);
}
