// Whether tcgemm would be faster than NumPy's own loop. None of this needs the GIL, so a product
// that stays with NumPy never waits for it.
#pragma once

#include "python/accelerate/loop_call.h"

// False for most small products, in a few nanoseconds.
bool could_gain(const LoopCall *call);

// The CPU's bit, if that beats NumPy; else the GPU's bits, if the GPU does; else none. Of the
// options, it reads `threads` and `device`. It may start CUDA.
BackendSet backends_that_gain(const LoopCall *call, const Options *given);
