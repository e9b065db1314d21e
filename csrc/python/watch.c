#include "python/watch.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

// In nanoseconds. Taking the GIL back can cost 5 ms.
static const int64_t BETWEEN_CHECKS = 50000000, BEFORE_UNASKED_BAR = 2000000000;

static bool wants_reporter(const Watch *watch, int64_t elapsed) {
    if (watch->reporter) return watch->reporter != Py_None;
    return watch->progress ? watch->progress != Py_False : elapsed >= BEFORE_UNASKED_BAR;
}

static Status report(Watch *watch, double done) {
    if (!watch->reporter) {
        watch->reporter = PyObject_CallFunction(hooks.make_reporter, "sO", watch->function,
                                                watch->progress ? watch->progress : Py_None);
        TRY(raised_unless(watch->reporter));
    }
    if (watch->reporter == Py_None) return STATUS_OK;
    return discard_result(PyObject_CallFunction(watch->reporter, "NN", PyLong_FromDouble(done),
                                                PyLong_FromDouble(watch->total)));
}

static void hang(void *Py_UNUSED(unused)) {
    while (true) pause();
}

static Status visit_interpreter(Watch *watch, bool reports) {
    PyEval_RestoreThread(watch->thread);
    Status status = raised_unless(PyErr_CheckSignals() == 0);
    // Only the last report says that all is done.
    if (status == STATUS_OK && reports) {
        status = report(watch, fmin(watch->run.multiply_adds, nextafter(watch->total, 0)));
    }
    watch->thread = PyEval_SaveThread();
    return status;
}

// Python ends a thread that wants the GIL while the interpreter exits. Other threads are still
// using this one's stack, so it hangs instead.
static Status visit_or_hang(Watch *watch, bool reports) {
    Status status;
    pthread_cleanup_push(hang, NULL);
    status = visit_interpreter(watch, reports);
    pthread_cleanup_pop(0);
    return status;
}

static Status check_in(Run *run) {
    Watch *watch = (Watch *)run;
    const int64_t now = clock_nanoseconds();
    if (watch->start == 0) {
        watch->start = now;
        watch->next_check = now + BETWEEN_CHECKS;
    }
    if (now < watch->next_check || watch->is_interrupted) return STATUS_OK;
    const bool reports = wants_reporter(watch, now - watch->start);
    const bool handles_signals = syscall(SYS_gettid) == getpid(); // only the main thread does
    const Status status = reports || handles_signals ? visit_or_hang(watch, reports) : STATUS_OK;
    watch->next_check = clock_nanoseconds() + BETWEEN_CHECKS;
    watch->is_interrupted = status != STATUS_OK && run->must_not_stop;
    return watch->is_interrupted ? STATUS_OK : status;
}

void watch_begin(Watch *watch) {
    watch->run.check_in = check_in;
    watch->thread = PyEval_SaveThread();
}

Status watch_end(Watch *watch, Status status) {
    PyEval_RestoreThread(watch->thread);
    if (watch->is_interrupted) status = STATUS_RAISED;
    if (status == STATUS_OK && wants_reporter(watch, 0)) status = report(watch, watch->total);
    Py_CLEAR(watch->reporter); // which closes a bar
    return status;
}
