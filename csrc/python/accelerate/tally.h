// Counts the products that reach NumPy's loops, for the report. Any thread may add to it.
#pragma once

#include "python/accelerate/loop_call.h"
#include "python/bridge.h"

// `backend` is BACKEND_COUNT for NumPy's own loop.
void tally_add(const LoopCall *call, Backend backend, int64_t nanoseconds);

void tally_note_failure(const char *message);

// Returns ([(type, where, least, most, calls, seconds), ...], the last failure or None), and starts
// afresh. `least` and `most` bound (batch, M, N, K).
PyObject *py_take_tally(PyObject *module, PyObject *unused);
