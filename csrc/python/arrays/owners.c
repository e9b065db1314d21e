#include "python/arrays/owners.h"

#include <stdatomic.h>
#include <time.h>

#include "gpu/memory/buffer.h"
#include "host/thread_pool.h"

enum { MOST_PARTING_BYTES = 256 << 20 };
enum { SHORT_NAP = 50000, LONG_NAP = 10000000 }; // in nanoseconds

static atomic_bool has_releaser, is_exiting;

static void nap(long nanoseconds) { nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL); }

static void release_idle(void) {
    for (PyObject *owner; (owner = buffer_take_idle_owner());) Py_DECREF(owner);
}

// The first to set the flag while any are parting takes on the job.
static bool should_start_releasing(void) {
    return buffer_parting_bytes() > 0 && !is_exiting && !atomic_exchange(&has_releaser, true);
}

static void *keep_releasing(void *unused) {
    do {
        nap(LONG_NAP);
        if (buffer_parting_bytes() > 0 && !is_exiting) {
            const PyGILState_STATE state = PyGILState_Ensure();
            release_idle();
            PyGILState_Release(state);
        }
        has_releaser = false;
    } while (should_start_releasing());
    return unused;
}

void owners_release_idle(void) {
    release_idle();
    if (should_start_releasing() && !start_detached_thread(keep_releasing)) has_releaser = false;
}

Status owners_await_room(void) {
    for (release_idle(); buffer_parting_bytes() > MOST_PARTING_BYTES; release_idle()) {
        WITHOUT_GIL(nap(SHORT_NAP));
        TRY(raised_unless(PyErr_CheckSignals() == 0));
    }
    return STATUS_OK;
}

PyObject *py_stop_releasing(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    is_exiting = true;
    // A forked child has its parent's flag, but not the thread.
    while (has_releaser && gpu_is_started()) WITHOUT_GIL(nap(SHORT_NAP));
    return Py_NewRef(Py_None);
}
