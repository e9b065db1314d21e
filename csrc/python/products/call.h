// What the products and explain share: from their arguments to a problem.
#pragma once

#include "base/float_mode.h"
#include "python/arguments.h"
#include "python/arrays/operand.h"
#include "select/choice.h"

typedef struct {
    const char *function;
    Arguments arguments;
    Options options;
    SpecialArrays special;
    union { // imported, or NULL
        struct {
            PyObject *a, *b, *c, *out;
        };
        PyObject *arrays[ROLE_COUNT];
    };
    PyObject *foreign[ROLE_COUNT]; // what was given, where importing made another object; borrowed
    Problem problem;
    FloatMode callers_mode;
} Call;

// call_end must follow, whatever this returns.
Status call_parse(Call *call, const char *function, const Signature *signature,
                  SpecialArrays special, PyObject *const *values, Py_ssize_t count,
                  PyObject *names);

Status call_import(Call *call, Role input, PyObject *value);
Status call_import_out(Call *call); // if it was given

// Imports a, b, and any c and `out`.
Status call_import_product(Call *call);

// Fills in the problem's a and b.
Status call_describe_operands(Call *call);

// Fills in its d from `out`. Without `out`, d gets only its shape. With `out_may_add_batch`, the
// operands broadcast to out's batch axes, as in NumPy's functions.
Status call_describe_result(Call *call, bool out_may_add_batch);

// From `out_dtype` or `out`, else TYPE_NONE.
Status call_parse_result_type(const Call *call, Type *type);

// Returns `result`, or raises.
PyObject *call_end(Call *call, Status status, PyObject *result);
