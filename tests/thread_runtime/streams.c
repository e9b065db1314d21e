#include "streams.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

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
} Queue;

// One recording of an event.
typedef struct {
    atomic_bool is_reached;
    atomic_int references;
} Mark;

static Queue queues[MAX_STREAMS]; // the first is the legacy stream
static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;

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

Status create_stream(void **stream) {
    for (Queue *queue = queues + 1; queue < queues + MAX_STREAMS; queue++) {
        *stream = queue;
        if (!atomic_exchange(&queue->is_taken, true)) return STATUS_OK;
    }
    *stream = NULL;
    return fail(STATUS_DEVICE_ERROR, "too many streams");
}

void destroy_stream(void *stream) { ((Queue *)stream)->is_taken = false; }

// Callers have only the legacy stream.
Status inspect_stream(void *handle, Stream *stream) {
    *stream = LEGACY_STREAM;
    return (uintptr_t)handle <= 1 ? STATUS_OK : fail(STATUS_DEVICE_ERROR, "no such stream");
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
    *event = calloc(1, sizeof(Mark *));
    return *event ? STATUS_OK : fail(STATUS_OUT_OF_MEMORY, "out of host memory");
}

void destroy_event(void *event) {
    let_go(*(Mark **)event);
    free(event);
}

Status record_event(void *event, void *stream) {
    Mark *mark = malloc(sizeof *mark);
    if (!mark) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    *mark = (Mark){false, 2};
    let_go(*(Mark **)event);
    *(Mark **)event = mark;
    return enqueue(stream, reach, event, sizeof(Mark *));
}

Status stream_wait(void *stream, void *event) {
    Mark *mark = *(Mark **)event;
    if (!mark) return STATUS_OK;
    mark->references++;
    return enqueue(stream, await, event, sizeof(Mark *));
}

Status query_event(void *event, bool *is_pending) {
    const Mark *mark = *(Mark **)event;
    *is_pending = mark && !mark->is_reached;
    return STATUS_OK;
}

Status synchronize_stream(void *stream) {
    void *event = NULL;
    TRY(create_event(&event));
    const Status status = record_event(event, stream);
    for (bool is_pending = status == STATUS_OK; is_pending; usleep(20))
        query_event(event, &is_pending);
    destroy_event(event);
    return status;
}

Status synchronize_device(void) {
    for (Queue *queue = queues; queue < queues + MAX_STREAMS; queue++) {
        if (queue->has_thread) TRY(synchronize_stream(queue));
    }
    return STATUS_OK;
}
