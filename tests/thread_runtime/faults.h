// Makes chosen calls fail, and counts what is held. tests/thread_controls.py drives it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

#define FOR_TESTS __attribute__((visibility("default")))

// Whether this call of `name` is one that a test wants to fail.
bool is_doomed(const char *name);

// The same for a call of CUDA's, which also fails after a sticky fault.
Status attempt(const char *name);

typedef enum { HEAP_BLOCKS, MAPPINGS, EVENTS, STREAMS, PINS, DEVICE_BYTES, RESOURCES } Resource;

void tally(Resource resource, int64_t change);
int64_t held(Resource resource);
