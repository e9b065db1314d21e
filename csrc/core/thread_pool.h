// The host threads, shared by all calls. They start on demand, run where their caller may,
// and sleep when idle.
#pragma once

#include <stdint.h>

enum { MAX_THREADS = 1024 };

// `seat` is below the `threads` of the call and is held by one thread, so it can index scratch
// memory. The calling thread has seat 0.
typedef void Task(void *context, int64_t index, int seat);

// Runs tasks 0 to count - 1 and returns when all are done. The caller works too, so this finishes
// even if no other thread is free or can be started.
void parallel_for(int threads, int64_t count, Task *task, void *context);

// How many of `limit` threads, or if that is 0 of the CPUs that this thread may run on, should
// share `tasks` tasks.
int threads_for(int limit, int64_t tasks);
