// What the products and explain share: from their arguments to a problem.
#pragma once

#include "base/float_mode.h"
#include "exec/context.h"
#include "python/arguments.h"
#include "python/arrays/library.h"
#include "python/arrays/operand.h"

typedef struct Call Call;

// A public function that multiplies. Each has a file of its own.
typedef struct {
    const char *name;
    Signature signature;
    SpecialArrays special;
    const char *names[ROLE_COUNT]; // of its arrays
    bool has_weight;               // a b that is the same in call after call
    // From the parsed arguments to the problem, which then lacks only d's memory.
    Status (*describe)(Call *call);
    Status (*run)(Call *call, PyObject **result);
} Product;

// The keywords that every product takes.
#define PRODUCT_KEYS                                                                               \
    (OPTION_KEYS | KEY_BIT(KEY_OUT) | KEY_BIT(KEY_PARTITION) | KEY_BIT(KEY_CANDIDATE))

struct Call {
    Context context; // first, so that it leads back to the rest
    const Product *product;
    const char *function; // for messages
    Arguments arguments;
    union { // imported, or NULL
        struct {
            PyObject *a, *b, *c, *out;
        };
        PyObject *arrays[ROLE_COUNT];
    };
    PyObject *foreign[ROLE_COUNT]; // what was given, if it may be more than its values; borrowed
    // New arrays, or NULL. With the second, preactivations or indices, the call returns both.
    PyObject *results[2];
    Library library; // of the first operand
    Problem problem;
    Partition forced;
    bool is_left_to_numpy; // so the problem may be incomplete
};

// What a caller does with a product, beside the keywords that that adds.
typedef struct {
    const char *function;
    KeySet keywords;
    Status (*act)(Call *call, PyObject **result);
} Action;

// Parses and describes a call, and acts on it. Returns the result, or raises.
PyObject *call_product(const Product *product, Action action, PyObject *const *values,
                       Py_ssize_t count, PyObject *names);

static inline bool call_keeps_preactivation(const Call *call) {
    return call->arguments[KEY_PREACTIVATION] == Py_True;
}

Status call_import(Call *call, Role input, PyObject *value);
Status call_import_out(Call *call); // if it was given

// Imports a, b, and any c and `out`.
Status call_import_product(Call *call);

// Fills in the problem's a and b.
Status call_describe_operands(Call *call);

// Refuses arrays whose axes' labels disagree. The problem has its a and b.
Status call_check_labels(const Call *call);

// Fills in its d from `out`. Without `out`, d gets only its shape. With `out_may_add_batch`, the
// operands broadcast to out's batch axes, as in NumPy's functions.
Status call_describe_result(Call *call, bool out_may_add_batch);

// From `out_dtype` or `out`, else TYPE_NONE.
Status call_parse_result_type(const Call *call, Type *type);
