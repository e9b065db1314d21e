// Work that the host's threads share.
#pragma once

#include "host/run.h"
#include "host/thread_pool.h"

// About as many as one task should take on.
enum { TASK_ELEMENTS = 32 << 10 };

// Checks in between tasks.
static inline Status run_tasks(Run *run, int64_t count, Task *task, void *context) {
    Job job;
    job_open(&job, threads_for(run->threads, count), task, context);
    job_add(&job, count);
    Status status = STATUS_OK;
    while (status == STATUS_OK && job_work(&job)) status = run_check_in(run);
    job_abandon(&job);
    job_close(&job);
    return status;
}
