// From a described call to its result or its plan: where it runs, with which kernel, in what
// memory.
#pragma once

#include "python/products/call.h"

// These take a call whose problem is complete but for d's memory.
Status call_run(Call *call, PyObject **result);
Status call_explain(Call *call, PyObject **fields);
Status call_survey(Call *call, PyObject **survey); // what tune may try
