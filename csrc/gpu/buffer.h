// The memory behind a device array, and the order in which streams get to use it.
//
// A buffer knows the stream that used it last, and any other stream waits for that use. The legacy
// stream outlives every buffer, so work on it costs no event until another stream turns up. A
// caller's stream may be destroyed at any time, so each use of one leaves an event behind.
#pragma once

#include "gpu/device.h"

typedef struct Buffer Buffer;

Status buffer_allocate(int device, void *stream, int64_t bytes, Buffer **buffer, char **address);

// Stands for memory that `owner` keeps alive, and that is ready in the order of `stream`.
Status buffer_borrow(int device, void *stream, void *owner, Buffer **buffer);

// Work on a buffer is queued between these two. If the second fails, it has waited for that work.
Status buffer_acquire(Buffer *buffer, const Stream *stream);
Status buffer_mark_used(Buffer *buffer, const Stream *stream);

// Hands the memory to another library. With `orders`, `stream` waits for our work on it.
Status buffer_export(Buffer *buffer, void *stream, bool orders);

int64_t buffer_bytes(const Buffer *buffer); // 0 if it is borrowed

// Whether every write to the memory is a call of ours, as seen from work on `stream`. That is not
// so once another library has it, or in a graph, which is replayed behind our back.
Status buffer_is_watched(const Buffer *buffer, void *stream, bool *is_watched);

// Never waits. A borrowed buffer's owner comes back through buffer_take_idle_owner.
void buffer_destroy(Buffer *buffer);

// The owner of a destroyed buffer that the GPU has finished with, or NULL.
void *buffer_take_idle_owner(void);
