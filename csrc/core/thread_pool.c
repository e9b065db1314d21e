#include "core/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "core/integers.h"

// Waking a thread takes tens of microseconds, so one watches about this long before it sleeps.
enum { WATCH_NANOSECONDS = 100000 };

typedef struct Job {
    Task *task;
    void *context;
    int64_t count;
    atomic_int_fast64_t next_index;
    int free_seats;
    atomic_int helpers_at_work;
    cpu_set_t cpus; // the caller's, or empty if they are unknown
    struct Job *next;
} Job;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t job_posted;
    pthread_cond_t helper_left;
    Job *jobs;
    int workers;
    atomic_uint jobs_posted;
} Pool;

#define EMPTY_POOL                                                                                 \
    {.lock = PTHREAD_MUTEX_INITIALIZER,                                                            \
     .job_posted = PTHREAD_COND_INITIALIZER,                                                       \
     .helper_left = PTHREAD_COND_INITIALIZER}

static Pool pool = EMPTY_POOL;

// A forked child inherits the bookkeeping but none of the threads.
static void forget_parents_threads(void) { pool = (Pool)EMPTY_POOL; }

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_parents_threads);
}

static void work_on(Job *job, int seat) {
    for (int64_t index = job->next_index++; index < job->count; index = job->next_index++) {
        job->task(job->context, index, seat);
    }
}

static Job *job_with_a_free_seat(void) {
    Job *job = pool.jobs;
    while (job && job->free_seats == 0) job = job->next;
    return job;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// Yielding lets the thread that is waited for run, if it shares this CPU.
static bool may_watch_on(int64_t since) {
    return sched_yield() == 0 && nanoseconds() - since < WATCH_NANOSECONDS;
}

// The lock is held before and after.
static Job *wait_for_a_job(void) {
    Job *job = job_with_a_free_seat();
    if (job) return job;
    const unsigned seen = pool.jobs_posted;
    pthread_mutex_unlock(&pool.lock);
    for (const int64_t since = nanoseconds(); pool.jobs_posted == seen && may_watch_on(since);)
        continue;
    pthread_mutex_lock(&pool.lock);
    while (pool.jobs_posted == seen) pthread_cond_wait(&pool.job_posted, &pool.lock);
    return job_with_a_free_seat();
}

static void *serve(void *unused) {
    cpu_set_t own_cpus;
    CPU_ZERO(&own_cpus);
    pthread_mutex_lock(&pool.lock);
    while (true) {
        Job *job = wait_for_a_job();
        if (!job) continue;
        const int seat = job->free_seats--;
        job->helpers_at_work++;
        pthread_mutex_unlock(&pool.lock);
        if (!CPU_EQUAL(&own_cpus, &job->cpus)) {
            own_cpus = job->cpus;
            sched_setaffinity(0, sizeof own_cpus, &own_cpus);
        }
        work_on(job, seat);
        pthread_mutex_lock(&pool.lock);
        if (--job->helpers_at_work == 0) pthread_cond_broadcast(&pool.helper_left);
    }
    return unused;
}

static void grow_to(int workers) {
    if (pool.workers >= workers) return;
    // A thread inherits its creator's mask, and signals belong to the application's own threads.
    sigset_t everything, before;
    sigfillset(&everything);
    pthread_sigmask(SIG_SETMASK, &everything, &before);
    pthread_t thread;
    while (pool.workers < workers && pthread_create(&thread, NULL, serve, NULL) == 0) {
        pthread_detach(thread);
        pool.workers++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void post(Job *job) {
    sched_getaffinity(0, sizeof job->cpus, &job->cpus);
    pthread_mutex_lock(&pool.lock);
    grow_to(job->free_seats);
    job->next = pool.jobs;
    pool.jobs = job;
    pool.jobs_posted++;
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.job_posted);
}

static void withdraw(Job *job) {
    for (const int64_t since = nanoseconds(); job->helpers_at_work > 0 && may_watch_on(since);)
        continue;
    pthread_mutex_lock(&pool.lock);
    Job **link = &pool.jobs;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    while (job->helpers_at_work > 0) pthread_cond_wait(&pool.helper_left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

void parallel_for(int threads, int64_t count, Task *task, void *context) {
    const int helpers = (int)smaller(threads, count) - 1;
    Job job = {.task = task, .context = context, .count = count, .free_seats = helpers};
    if (helpers > 0) post(&job);
    work_on(&job, 0);
    if (helpers > 0) withdraw(&job);
}

int threads_for(int limit, int64_t tasks) {
    if (tasks <= 1) return 1;
    cpu_set_t allowed;
    // The call fails only where the machine has more CPUs than the set has bits.
    if (limit == 0)
        limit =
            sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : MAX_THREADS;
    return (int)smaller(limit, tasks);
}
