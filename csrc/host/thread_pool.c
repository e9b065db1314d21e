#include "host/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integers.h"

// Waking a thread takes as long as a small product, so one watches this long before it sleeps.
enum { WATCH_NANOSECONDS = 500000 };

// Counts events, for threads that wait for the next. Unlike a condition variable, it does not wake
// them through a mutex, one after the other.
typedef struct {
    atomic_uint rings;
    atomic_int watchers, sleepers;
} Bell;

typedef struct {
    atomic_bool is_locked; // guards the list of jobs, and joining one
    Job *jobs;
    int workers;
    Bell tasks_added, helper_left;
} Pool;

static Pool pool;

// A forked child inherits the bookkeeping but none of the threads.
static void forget_parents_threads(void) { pool = (Pool){0}; }

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_parents_threads);
}

// All helpers come for it at once and hold it for a moment, so none should go to sleep over it.
static void lock(void) {
    while (pool.is_locked || atomic_exchange(&pool.is_locked, true)) sched_yield();
}

static void unlock(void) { pool.is_locked = false; }

static void ring(Bell *bell, int wanted) {
    bell->rings++;
    const int missing = wanted - bell->watchers;
    if (missing > 0 && bell->sleepers > 0)
        syscall(SYS_futex, &bell->rings, FUTEX_WAKE_PRIVATE, missing);
}

static int64_t next_bedtime(void) { return clock_nanoseconds() + WATCH_NANOSECONDS; }

// Returns whether it slept.
static bool wait_for_ring(Bell *bell, unsigned heard, int64_t bedtime,
                          const struct timespec *longest_sleep) {
    bell->watchers++;
    // Yielding lets the thread that is waited for run, if it shares this CPU.
    while (bell->rings == heard && clock_nanoseconds() < bedtime) sched_yield();
    bell->watchers--;
    if (bell->rings != heard) return false;
    bell->sleepers++;
    syscall(SYS_futex, &bell->rings, FUTEX_WAIT_PRIVATE, heard, longest_sleep);
    bell->sleepers--;
    return true;
}

static bool run_next_task(Job *job, int seat) {
    int_fast64_t index = job->next_index;
    do {
        if (index >= job->count) return false;
    } while (!atomic_compare_exchange_weak(&job->next_index, &index, index + 1));
    job->task(job->context, index, seat);
    return true;
}

static Job *join_a_job(int *seat) {
    lock();
    Job *job = pool.jobs;
    while (job && (job->helpers == job->most_helpers || job->next_index >= job->count)) {
        job = job->next;
    }
    if (job) *seat = ++job->helpers;
    unlock();
    return job;
}

static void *serve(void *unused) {
    cpu_set_t own_cpus;
    CPU_ZERO(&own_cpus);
    // Jobs that have no seat for it do not keep a thread awake.
    for (int64_t bedtime = next_bedtime();;) {
        const unsigned heard = pool.tasks_added.rings;
        int seat = 0;
        Job *job = join_a_job(&seat);
        if (!job) {
            if (wait_for_ring(&pool.tasks_added, heard, bedtime, NULL)) bedtime = next_bedtime();
            continue;
        }
        if (!CPU_EQUAL(&own_cpus, &job->cpus)) {
            own_cpus = job->cpus;
            sched_setaffinity(0, sizeof own_cpus, &own_cpus);
        }
        while (run_next_task(job, seat)) continue;
        if (--job->helpers == 0) ring(&pool.helper_left, INT32_MAX);
        bedtime = next_bedtime();
    }
    return unused;
}

bool start_detached_thread(void *(*function)(void *)) {
    // A thread inherits its creator's mask, and signals belong to the application's own threads.
    sigset_t everything, before;
    sigfillset(&everything);
    pthread_sigmask(SIG_SETMASK, &everything, &before);
    pthread_t thread;
    const bool has_started = pthread_create(&thread, NULL, function, NULL) == 0;
    if (has_started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

static void grow_to(int workers) {
    while (pool.workers < workers && start_detached_thread(serve)) pool.workers++;
}

void job_open(Job *job, int threads, Task *task, void *context) {
    *job = (Job){.task = task, .context = context, .most_helpers = threads - 1};
}

static void list(Job *job) {
    sched_getaffinity(0, sizeof job->cpus, &job->cpus);
    job->is_listed = true;
    lock();
    grow_to(job->most_helpers);
    job->next = pool.jobs;
    pool.jobs = job;
    unlock();
}

void job_add(Job *job, int64_t tasks) {
    job->count += tasks;
    // The owner is about to take one of the waiting tasks itself.
    const int64_t wanted = min(job->most_helpers - job->helpers, job->count - job->next_index - 1);
    if (wanted <= 0) return;
    if (!job->is_listed) list(job);
    ring(&pool.tasks_added, (int)wanted);
}

bool job_work(Job *job) { return run_next_task(job, 0); }

void job_abandon(Job *job) { job->next_index = job->count; }

bool job_wait_briefly(Job *job) {
    const unsigned heard = pool.helper_left.rings;
    if (job->helpers > 0) {
        wait_for_ring(&pool.helper_left, heard, next_bedtime(),
                      &(struct timespec){.tv_nsec = 10000000});
    }
    return job->helpers == 0;
}

void job_close(Job *job) {
    if (!job->is_listed) return;
    lock();
    Job **link = &pool.jobs;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    unlock();
    while (!job_wait_briefly(job)) continue;
}

static atomic_int thread_limit = MAX_THREADS;

int threads_for(int limit, int64_t tasks) {
    if (tasks <= 1) return 1;
    return (int)min(min(limit > 0 ? limit : host_cpus(), thread_limit), tasks);
}

int tcgemm_get_thread_limit(void) { return thread_limit; }

void tcgemm_set_thread_limit(int threads) { thread_limit = threads >= 1 ? threads : MAX_THREADS; }
