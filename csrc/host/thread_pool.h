// The host threads, shared by all calls. They start on demand, run where their caller may,
// and sleep when idle.
#pragma once

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "host/limits.h"

// The job's owner has seat 0. If all tasks were added at once, no two threads share a seat, so it
// can index scratch memory.
typedef void Task(void *context, int64_t index, int seat);

// Numbered tasks, which start in order. The members are the pool's.
typedef struct Job {
    Task *task;
    void *context;
    int most_helpers;
    bool is_listed;
    atomic_int helpers;
    atomic_int_fast64_t count, next_index;
    cpu_set_t cpus; // the owner's, or empty if they are unknown
    struct Job *next;
} Job;

// All of these are for the thread that owns the job, which counts among its `threads`.
void job_open(Job *job, int threads, Task *task, void *context);
void job_add(Job *job, int64_t tasks);

// Runs the next task, or returns false if all have been started. No other thread may be free, so
// only this makes sure that a job ends.
bool job_work(Job *job);

// Drops the tasks that have not been started.
void job_abandon(Job *job);

// Whether the helpers have left. If not, this has waited for some milliseconds at most.
bool job_wait_briefly(Job *job);

// Waits for the tasks that have been started. No others may remain.
void job_close(Job *job);

// How many of `limit` threads, or if that is 0 of the host's CPUs, should share `tasks` tasks.
int threads_for(int limit, int64_t tasks);

// For the pool's threads, and any other of tcgemm's own. It takes no signals.
bool start_detached_thread(void *(*function)(void *));

// A limit for the whole process, which threadpoolctl finds in the module by these names.
__attribute__((visibility("default"))) int tcgemm_get_thread_limit(void);
__attribute__((visibility("default"))) void tcgemm_set_thread_limit(int threads);
