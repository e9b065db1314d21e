// Finds the streams in which other libraries are using a call's arrays.
#pragma once

#include "gpu/memory/buffer.h"
#include "python/bridge.h"

// Adds those of one array to the options' peers. `lender` is the array that it was imported from,
// or NULL.
Status streams_add_peers(Options *options, const Buffer *buffer, int device, PyObject *lender);

// After that: unless the options name a stream, makes one of the peers the call's own.
void streams_settle(Options *options);
