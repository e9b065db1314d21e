// The packed copies of weights, by the memory that they were made from. All of these need the GIL.
#pragma once

#include "gpu/memory/buffer.h"
#include "python/bridge.h"

// A new reference to a dict, which stays that memory's until it is dropped.
PyObject *packed_copies_of(const Buffer *buffer);

// For memory that was written to, exported or freed; it may be NULL. Keeps a pending exception.
void packed_copies_drop(const Buffer *buffer);

// False if there were none.
bool packed_copies_drop_all(void);
