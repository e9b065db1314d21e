// Keeps other libraries' arrays alive for as long as the GPU may be using them, and no longer. All
// of these need the GIL.
#pragma once

#include "python/bridge.h"

// Lets go of those that it has finished with. A thread sees to the others, without another call.
void owners_release_idle(void);

// The same, but a caller that is far ahead of the GPU waits here, or it would pile up its
// temporaries.
Status owners_await_room(void);

// For atexit: ends that thread while it can still take the GIL.
PyObject *py_stop_releasing(PyObject *module, PyObject *unused);
