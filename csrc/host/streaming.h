// Copying at the speed of memory, for data that no core will read again soon.
#pragma once

#include <stdint.h>

// Asks for the `bytes` that lie `distance` past `from`, which need not exist.
void prefetch_bytes(const char *from, int64_t bytes, int64_t distance);

// Writes around the cache, which saves reading each line before it is overwritten, and prefetches.
void stream_bytes(char *to, const char *from, int64_t bytes, int64_t distance);

// Moves the lines out of this core's own cache, where the processor has a way to.
void demote_bytes(const char *from, int64_t bytes);

// Must come between a thread's streaming and its telling another of that.
void stream_fence(void);
