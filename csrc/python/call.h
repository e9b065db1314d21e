// What gemm, matmul and explain share: from imported arrays to a result or a plan.
#pragma once

#include "core/problem.h"
#include "python/arguments.h"
#include "python/operand.h"

typedef struct {
    const char *function;
    Arguments arguments;
    Options options;
    PyObject *a, *b, *c, *out; // imported; the last two may be NULL
    Problem problem;
} Call;

// Parses the arguments and imports the arrays. call_end must follow, whatever this returns.
Status call_begin(Call *call, const char *function, const Signature *signature,
                  SpecialArrays special, PyObject *const *values, Py_ssize_t count,
                  PyObject *names);

// Fills in the problem's a and b, and d from `out`. Without `out`, d gets only its shape.
// With `out_may_add_batch`, the operands broadcast to out's batch axes, as in NumPy's functions.
Status call_describe(Call *call, bool out_may_add_batch);

// Both take a call whose problem is complete but for d's memory.
Status call_run(Call *call, PyObject **result);
Status call_explain(Call *call, PyObject **fields);

// Returns `result`, or raises.
PyObject *call_end(Call *call, Status status, PyObject *result);
