#include "streams.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "faults.h"

enum { MAX_STREAMS = 256 };

typedef struct Operation {
    void (*action)(const void *);
    struct Operation *next;
    _Alignas(16) char arguments[];
} Operation;

// The queue passes through a semaphore, which orders the host before the stream but not after it.
typedef struct {
    atomic_bool is_taken, has_thread;
    pthread_mutex_t producers;
    sem_t waiting;
    Operation *first, *last;
    uint64_t id;
} Queue;

// One recording of an event.
typedef struct {
    atomic_bool is_reached;
    atomic_int references;
    bool was_queried;
} Mark;

static Queue queues[MAX_STREAMS]; // the first is the legacy stream
static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool are_stalled;

static void *serve(void *argument) {
    Queue *queue = argument;
    unsigned seed = (unsigned)(queue - queues), pace = 0;
    for (Operation *done = queue->first;;) {
        while (sem_wait(&queue->waiting) != 0) continue;
        Operation *operation = done->next;
        free(done);
        // Now and then a stream changes between keeping up and falling behind.
        if (rand_r(&seed) % 64 == 0) pace = rand_r(&seed) % 3;
        if (pace > 0 && rand_r(&seed) % 4 == 0) usleep(rand_r(&seed) % (pace * pace * 150));
        operation->action(operation->arguments);
        done = operation;
    }
    return NULL;
}

static Status start(Queue *queue) {
    if (queue->has_thread) return STATUS_OK;
    pthread_mutex_lock(&creation);
    if (!queue->has_thread) {
        pthread_t thread;
        pthread_mutex_init(&queue->producers, NULL);
        sem_init(&queue->waiting, 0, 0);
        queue->first = queue->last = calloc(1, sizeof(Operation));
        queue->has_thread = queue->first && pthread_create(&thread, NULL, serve, queue) == 0;
    }
    pthread_mutex_unlock(&creation);
    return queue->has_thread ? STATUS_OK : fail(STATUS_DEVICE_ERROR, "cannot start a stream");
}

Status enqueue(void *stream, void (*action)(const void *), const void *arguments, size_t size) {
    Queue *queue = stream ? stream : queues;
    TRY(start(queue));
    Operation *operation = malloc(sizeof *operation + size);
    if (!operation) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    operation->action = action;
    memcpy(operation->arguments, arguments, size);
    pthread_mutex_lock(&queue->producers);
    queue->last->next = operation;
    queue->last = operation;
    sem_post(&queue->waiting);
    pthread_mutex_unlock(&queue->producers);
    return STATUS_OK;
}

static void stall(const void *argument) {
    (void)argument;
    while (atomic_load_explicit(&are_stalled, memory_order_relaxed)) usleep(20);
}

// The stream stops here until the host waits for any stream, so that work is sure to be pending.
FOR_TESTS void stall_stream(void *stream) {
    are_stalled = true;
    enqueue(stream, stall, "", 0);
}

FOR_TESTS void resume_streams(void) {
    atomic_store_explicit(&are_stalled, false, memory_order_relaxed);
}

FOR_TESTS Status create_stream(void **stream) {
    TRY(attempt(__func__));
    for (Queue *queue = queues + 1; queue < queues + MAX_STREAMS; queue++) {
        if (atomic_exchange(&queue->is_taken, true)) continue;
        queue->id = (queue->id ? queue->id : (uint64_t)(queue - queues)) + MAX_STREAMS;
        tally(STREAMS, 1);
        *stream = queue;
        return STATUS_OK;
    }
    return fail(STATUS_DEVICE_ERROR, "too many streams");
}

void destroy_stream(void *stream) {
    tally(STREAMS, -1);
    ((Queue *)stream)->is_taken = false;
}

Status inspect_stream(void *handle, Stream *stream) {
    *stream = LEGACY_STREAM;
    if ((uintptr_t)handle <= 1) return STATUS_OK;
    TRY(attempt(__func__));
    if ((uintptr_t)handle - (uintptr_t)queues >= sizeof queues)
        return fail(STATUS_DEVICE_ERROR, "no such stream");
    *stream = (Stream){handle, ((Queue *)handle)->id, false};
    return STATUS_OK;
}

static void let_go(Mark *mark) {
    if (mark && --mark->references == 0) free(mark);
}

static void reach(const void *argument) {
    Mark *mark = *(Mark *const *)argument;
    mark->is_reached = true;
    let_go(mark);
}

static void await(const void *argument) {
    Mark *mark = *(Mark *const *)argument;
    while (!mark->is_reached) usleep(20);
    let_go(mark);
}

// An event is the address of its latest mark.
Status create_event(void **event) {
    TRY(attempt(__func__));
    *event = calloc(1, sizeof(Mark *));
    tally(EVENTS, *event != NULL);
    return *event ? STATUS_OK : fail(STATUS_OUT_OF_MEMORY, "out of host memory");
}

void destroy_event(void *event) {
    use_context();
    tally(EVENTS, -1);
    let_go(*(Mark **)event);
    free(event);
}

static Status renew_mark(Mark **latest, void *stream) {
    Mark *mark = malloc(sizeof *mark);
    if (!mark) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    *mark = (Mark){false, 2, false};
    let_go(*latest);
    *latest = mark;
    return enqueue(stream, reach, (const void *)latest, sizeof(Mark *));
}

Status record_event(void *event, void *stream) {
    TRY(attempt(__func__));
    return renew_mark((Mark **)event, stream);
}

Status stream_wait(void *stream, void *event) {
    TRY(attempt(__func__));
    Mark *mark = *(Mark **)event;
    if (!mark) return STATUS_OK;
    mark->references++;
    return enqueue(stream, await, event, sizeof(Mark *));
}

Status query_event(void *event, bool *is_pending) {
    Mark *mark = *(Mark **)event;
    *is_pending = false;
    use_context();
    // How often a mark is polled is a matter of chance, so only the first time can be made to fail.
    const bool is_first = mark && !mark->was_queried;
    if (mark) mark->was_queried = true;
    TRY(attempt(is_first ? __func__ : "polling"));
    *is_pending = mark && !mark->is_reached;
    return STATUS_OK;
}

static void drain(void *stream) {
    resume_streams();
    Mark *mark = NULL;
    if (renew_mark(&mark, stream) == STATUS_OK) await((const void *)&mark);
}

void drain_streams(void) {
    for (Queue *queue = queues; queue < queues + MAX_STREAMS; queue++) {
        if (queue->has_thread) drain(queue);
    }
}

Status synchronize_stream(void *stream) {
    TRY(attempt(__func__));
    drain(stream);
    return STATUS_OK;
}

Status synchronize_device(void) {
    TRY(attempt(__func__));
    drain_streams();
    return STATUS_OK;
}
