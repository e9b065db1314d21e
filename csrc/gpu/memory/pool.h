// Device memory, from one stream-ordered pool for each GPU.
#pragma once

#include "gpu/runtime/device.h"

// Empties the cache and tries again before it fails.
Status pool_allocate(const GpuScope *scope, int64_t bytes, char **address);

// The memory is reused once the scope's stream has passed this point.
void pool_release(const GpuScope *scope, char *address, int64_t bytes);

typedef struct Allocation {
    char *address;
    int64_t bytes;
    uint64_t stream_id;      // of the one that allocated it
    void *event;             // for pool_release_later: follows its last use
    struct Allocation *next; // the pool's
} Allocation;

// For memory that streams unknown to us may still use: it is reused once the whole GPU has been
// waited for. So that this cannot fail, it makes no CUDA call, and takes over the block from malloc
// that `allocation` starts.
void pool_retire(int device, Allocation *allocation);

// The same for memory of a caller's stream, which may be gone by now. It is reused when that stream
// next allocates, or by any other once its event has passed. This takes over the event too.
void pool_release_later(int device, Allocation *allocation);

// Both wait for the GPU. The second also gives unused memory back to the driver.
Status pool_synchronize(const GpuScope *scope);
Status pool_empty_cache(const GpuScope *scope);

typedef struct {
    int64_t used, cached, free, total;
} MemoryUse;

Status pool_measure(const GpuScope *scope, MemoryUse *use);
