// What the interpreter still does during a run: it answers signals, and shows progress.
#pragma once

#include "host/run.h"
#include "python/bridge.h"

typedef struct {
    Run run; // first, so that a Run leads back to the rest
    const char *function;
    PyObject *progress; // the option's value
    double total;       // multiply-adds

    PyThreadState *thread;
    PyObject *reporter; // NULL until it is time to choose one
    int64_t start, next_check;
    bool is_interrupted; // an exception is waiting for a run that must not stop
} Watch;

// Releases the GIL. The first four members must be set, and the rest zero.
void watch_begin(Watch *watch);

// Takes it back, reports the end if `status` is a success, and returns the status of it all.
Status watch_end(Watch *watch, Status status);
