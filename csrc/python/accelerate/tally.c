#include "python/accelerate/tally.h"

#include <pthread.h>

#include "base/integers.h"

enum { LENGTHS = 4, BUCKET_BITS = 8 };

// Products of one kind have lengths of the same number of binary digits. So a program whose shapes
// never repeat still has few kinds.
typedef struct Kind {
    uint64_t key;
    Type type;
    Backend backend;
    int64_t least[LENGTHS], most[LENGTHS];
    int64_t calls, nanoseconds;
    struct Kind *next;
} Kind;

typedef struct {
    Kind *buckets[1 << BUCKET_BITS];
    char failure[512];
} Tally;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Tally tally;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(take_lock, release_lock, release_lock);
}

// NULL if there is no memory for a new one.
static Kind *find_kind(Type type, Backend backend, const int64_t lengths[LENGTHS]) {
    uint64_t key = (uint64_t)type << 8 | backend;
    for (int i = 0; i < LENGTHS; i++) key = key << 8 | __builtin_clzll(2 * lengths[i] + 1);
    Kind **bucket = &tally.buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
    for (Kind *kind = *bucket; kind; kind = kind->next) {
        if (kind->key == key) return kind;
    }
    Kind *kind = malloc(sizeof *kind);
    if (!kind) return NULL;
    *kind = (Kind){key, type, backend, .next = *bucket};
    memcpy(kind->least, lengths, sizeof kind->least);
    *bucket = kind;
    return kind;
}

void tally_add(const LoopCall *call, Backend backend, int64_t nanoseconds) {
    const int64_t lengths[LENGTHS] = {call->batch, call->m, call->n, call->k};
    take_lock();
    Kind *kind = find_kind(call->type, backend, lengths);
    if (kind) {
        for (int i = 0; i < LENGTHS; i++) {
            kind->least[i] = min(kind->least[i], lengths[i]);
            kind->most[i] = max(kind->most[i], lengths[i]);
        }
        kind->calls++;
        kind->nanoseconds += nanoseconds;
    }
    release_lock();
}

void tally_note_failure(const char *message) {
    take_lock();
    snprintf(tally.failure, sizeof tally.failure, "%s", message);
    release_lock();
}

static PyObject *describe(const Kind *kind) {
    const char *where = kind->backend == BACKEND_COUNT ? "NumPy" : BACKEND_NAMES[kind->backend];
    return Py_BuildValue("ssNNLd", type_name(kind->type), where,
                         tuple_of_integers(kind->least, LENGTHS),
                         tuple_of_integers(kind->most, LENGTHS), (long long)kind->calls,
                         1e-9 * (double)kind->nanoseconds);
}

// Python's objects are made with the lock released: a finalizer could multiply.
PyObject *py_take_tally(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    take_lock();
    const Tally taken = tally;
    tally = (Tally){0};
    release_lock();
    PyObject *rows = PyList_New(0);
    for (int i = 0; i < 1 << BUCKET_BITS; i++) {
        for (Kind *kind = taken.buckets[i], *next = NULL; kind; kind = next) {
            if (rows) list_append(&rows, describe(kind));
            next = kind->next;
            free(kind);
        }
    }
    return Py_BuildValue("Nz", rows, *taken.failure ? taken.failure : NULL);
}
