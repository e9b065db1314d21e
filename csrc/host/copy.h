// Copies between host views of one shape that do not overlap, converting on the way.
#pragma once

#include "base/view.h"
#include "host/thread_pool.h"

// Returns whether a finite value became infinite or NaN.
bool host_copy(const View *to, const View *from, int threads);

enum { COPIER_PLACES = 16 };

typedef struct {
    View to, from;
    int64_t size, piece_size; // in elements
    bool only_touches, demotes;
} HostCopy;

// Runs copies in the order in which they start, and lets no thread wait between two of them. Each
// has a place, which may be used again once it is done.
typedef struct {
    Job job;
    atomic_bool overflowed;
    struct {
        atomic_int_fast64_t first_task, end_task, unfinished;
    } places[COPIER_PLACES];
    HostCopy copies[COPIER_PLACES];
} Copier;

void copier_open(Copier *copier, int threads);

// With `demotes`, what has been read does not stay in the cores' own caches.
void copier_start(Copier *copier, int place, const View *to, const View *from, bool demotes);

// Writes zero to a few elements, to fault in the view's huge pages side by side. Threads that meet
// in a new one would each clear a page of their own, and all but one of those is thrown away.
void copier_start_touching(Copier *copier, int place, const View *to);

static inline bool copier_is_done(const Copier *copier, int place) {
    return copier->places[place].unfinished == 0;
}

// Copies one piece, or returns false if none is waiting.
static inline bool copier_work(Copier *copier) { return job_work(&copier->job); }

// Drops the pieces that are waiting, and returns whether a finite value became infinite or NaN.
bool copier_close(Copier *copier);
