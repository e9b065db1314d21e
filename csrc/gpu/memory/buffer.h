// The memory behind a device array, and the order in which streams get to use it.
//
// A buffer knows the stream that used it last, and any other stream waits for that use. The legacy
// stream outlives every buffer, so work on it costs no event until another stream turns up. A
// caller's stream may be destroyed at any time, so each use of one leaves an event behind.
#pragma once

#include "gpu/runtime/device.h"
#include "problem/options.h"

typedef struct Buffer Buffer;

Status buffer_allocate(int device, void *stream, int64_t bytes, Buffer **buffer, char **address);

// What is known of another library's memory.
typedef struct {
    void *owner; // keeps it alive
    int64_t bytes;
    // The library uses and reuses it in the order of its current stream, which each call orders
    // itself with. Otherwise it is ready in the order of `stream`.
    bool is_stream_ordered;
    bool is_for_one_call; // so no later use will ask what came before it
    void *stream;
} Loan;

Status buffer_borrow(int device, const Loan *loan, Buffer **buffer);

// Work on a buffer is queued between these two. If the second fails, it has waited for that work.
// `libraries_follow` says that their current streams will wait for it.
Status buffer_acquire(Buffer *buffer, const Stream *stream);
Status buffer_mark_used(Buffer *buffer, const Stream *stream, bool libraries_follow);

// Hands the memory to another library. With a `consumer`, its stream waits for the work on it.
Status buffer_export(Buffer *buffer, const Options *consumer);
bool buffer_is_exported(const Buffer *buffer);

int64_t buffer_bytes(const Buffer *buffer); // 0 if it is borrowed

// Whether every write to the memory is a call of ours, as seen from work on `stream`. That is not
// so once another library has it, or in a graph, which is replayed behind our back.
Status buffer_is_watched(const Buffer *buffer, void *stream, bool *is_watched);

// Never waits. A borrowed buffer's owner is returned if it can go now, and otherwise comes back
// through buffer_take_idle_owner.
void *buffer_destroy(Buffer *buffer);

// The owner of a destroyed buffer that the GPU has finished with, or NULL.
void *buffer_take_idle_owner(void);

// What the owners that have not come back yet keep alive; positive if there are any.
int64_t buffer_parting_bytes(void);
