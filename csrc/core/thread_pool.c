#include "core/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "core/integers.h"

typedef struct Job {
    Task *task;
    void *context;
    int64_t count;
    atomic_int_fast64_t next_index;
    int free_seats;
    int helpers_at_work;
    struct Job *next;
} Job;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t job_posted;
    pthread_cond_t helper_left;
    Job *jobs;
    int workers;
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

static void *serve(void *unused) {
    pthread_mutex_lock(&pool.lock);
    while (true) {
        Job *job = job_with_a_free_seat();
        if (!job) {
            pthread_cond_wait(&pool.job_posted, &pool.lock);
            continue;
        }
        const int seat = job->free_seats--;
        job->helpers_at_work++;
        pthread_mutex_unlock(&pool.lock);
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
    pthread_mutex_lock(&pool.lock);
    grow_to(job->free_seats);
    job->next = pool.jobs;
    pool.jobs = job;
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.job_posted);
}

static void withdraw(Job *job) {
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

int available_cpus(void) {
    cpu_set_t allowed;
    // The call fails only where the machine has more CPUs than the set has bits.
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : MAX_THREADS;
}
