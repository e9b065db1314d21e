// Hands a described call to the core, and plays the embedder's part there.
#pragma once

#include "python/products/call.h"

// Completes the call's context. Its problem is complete but for d's memory.
Status call_fill_context(Call *call);

Status call_run(Call *call, PyObject **result);
