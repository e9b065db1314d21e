// The host threads, shared by all calls. They start on demand and sleep when idle.
#pragma once

#include <stdint.h>

enum { MAX_THREADS = 1024 };

// `seat` is below the `threads` of the call and is held by one thread, so it can index scratch
// memory. The calling thread has seat 0.
typedef void Task(void *context, int64_t index, int seat);

// Runs tasks 0 to count - 1 and returns when all are done. The caller works too, so this finishes
// even if no other thread is free or can be started.
void parallel_for(int threads, int64_t count, Task *task, void *context);

// The CPUs that this process may run on.
int available_cpus(void);
