// A gate's backward pass between its products, for tcgemm/_torch.
#pragma once

#include "python/arguments.h"

// (function, out, the result's gradient, the preactivations, *, activation), of imported arrays:
// see GateGradients.
PyObject *py_gate_gradients(FASTCALL_PARAMETERS);
