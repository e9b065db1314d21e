// Starting CUDA and running a plan, as good guests of the interpreter.
#pragma once

#include "exec/submit.h"
#include "python/bridge.h"

// These two are members of an Embedder. The second warns once in a process.
Status count_gpus_without_gil(int *count);
Status warn_once_of_unusable_gpu(void);

// Releases the GIL, but still answers Ctrl-C.
Status supervise(const char *function, Submission *submission);
