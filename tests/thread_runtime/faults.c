#include "faults.h"

#include <stdatomic.h>
#include <string.h>

#include "gpu/runtime/device.h"
#include "streams.h"

// A test changes these only while no call is under way.
typedef struct {
    char name[32];
    int64_t first, count;
    bool is_sticky, is_out_of_memory;
    _Atomic int64_t calls;
} Fault;

static Fault faults[2];
static atomic_bool is_stuck;
static _Atomic int64_t tallies[RESOURCES];

// Counting must order nothing, or it would hide races from ThreadSanitizer.
static int64_t add(_Atomic int64_t *counter, int64_t change) {
    return atomic_fetch_add_explicit(counter, change, memory_order_relaxed);
}

// Of the calls of `name` from now on, `count` fail, starting with number `first`.
FOR_TESTS void arm_fault(int slot, const char *name, int64_t first, int64_t count, bool is_sticky,
                         bool is_out_of_memory) {
    faults[slot] = (Fault){.first = first,
                           .count = count,
                           .is_sticky = is_sticky,
                           .is_out_of_memory = is_out_of_memory};
    strncpy(faults[slot].name, name, sizeof faults[slot].name - 1);
}

// Returns whether a call failed.
FOR_TESTS bool disarm_fault(int slot) {
    faults[slot].count = 0;
    return faults[slot].calls > faults[slot].first;
}

static const Fault *strike(const char *name) {
    for (Fault *fault = faults; fault < faults + sizeof faults / sizeof *faults; fault++) {
        if (fault->count == 0 || strcmp(fault->name, name) != 0) continue;
        const int64_t past_first = add(&fault->calls, 1) - fault->first;
        if (past_first >= 0 && past_first < fault->count) return fault;
    }
    return NULL;
}

bool is_doomed(const char *name) { return strike(name) != NULL; }

Status attempt(const char *name) {
    const Fault *fault = strike(name);
    if (fault && fault->is_sticky) {
        drain_streams(); // a GPU that has failed touches no memory any more
        is_stuck = true;
    }
    if (!fault && !is_stuck) return STATUS_OK;
    const bool takes_memory = strcmp(name, "allocate") == 0 || strcmp(name, "pin") == 0 ||
                              (fault && fault->is_out_of_memory);
    status_set_message("the test runtime failed in %s", name);
    return is_stuck ? gpu_lose() : takes_memory ? STATUS_OUT_OF_MEMORY : STATUS_DEVICE_ERROR;
}

void tally(Resource resource, int64_t change) { add(&tallies[resource], change); }

FOR_TESTS int64_t held(Resource resource) { return add(&tallies[resource], 0); }
