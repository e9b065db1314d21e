// Finds the streams in which other libraries are using a call's arrays.
#pragma once

#include "problem/options.h"
#include "python/bridge.h"

// Fills in the options' peers, and unless they name a stream, makes one of those the call's own.
// The arrays are imported ones, or NULL.
Status streams_follow(Options *options, PyObject *const arrays[], int count);
