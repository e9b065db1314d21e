// Sorts a call's arguments by name, in well under a microsecond.
#pragma once

#include "python/bridge.h"

typedef enum {
    // The options come first.
    KEY_BACKEND,
    KEY_PRECISION,
    KEY_ACCUMULATE,
    KEY_REPRODUCIBLE,
    KEY_DEVICE,
    KEY_STREAM,
    KEY_THREADS,
    KEY_MEMORY_LIMIT,
    KEY_PROGRESS,
    OPTION_COUNT,

    KEY_A = OPTION_COUNT,
    KEY_B,
    KEY_C,
    KEY_X,
    KEY_WEIGHT,
    KEY_BIAS,
    KEY_ACTIVATION,
    KEY_RESIDUAL,
    KEY_GATE,
    KEY_OFFSETS,
    KEY_QUERIES,
    KEY_POINTS,
    KEY_K,
    KEY_METRIC,
    KEY_ALPHA,
    KEY_BETA,
    KEY_OUT,
    KEY_OUT_DTYPE,
    KEY_DTYPE,
    KEY_SHAPE,

    FIRST_PRIVATE_KEY,
    KEY_CANDIDATE = FIRST_PRIVATE_KEY, // for tune
    KEY_PREACTIVATION,                 // for autograd

    // For tests and benchmarks.
    KEY_PRETEND_GPU,
    KEY_PARTITION,

    // Keywords of numpy.matmul that only NumPy acts on.
    FIRST_NUMPY_KEY,
    KEY_AXES = FIRST_NUMPY_KEY,
    KEY_AXIS,
    KEY_KEEPDIMS,
    KEY_CASTING,
    KEY_ORDER,
    KEY_SUBOK,
    KEY_SIGNATURE,
    KEY_COUNT,
} Key;

typedef uint64_t KeySet;
#define KEY_BIT(key) ((KeySet)1 << (key))
#define OPTION_KEYS (KEY_BIT(OPTION_COUNT) - 1)
#define NUMPY_KEYS (KEY_BIT(KEY_COUNT) - KEY_BIT(FIRST_NUMPY_KEY))

typedef struct {
    Key positional[3];
    int positional_count, required_count;
    KeySet keywords;
} Signature;

// Borrowed references; NULL for what was not given.
typedef PyObject *Arguments[KEY_COUNT];

// The keys' names, as interned strings.
extern PyObject *key_names[KEY_COUNT];

Status arguments_init(void);

Status arguments_parse(Arguments arguments, const Signature *signature, PyObject *const *values,
                       Py_ssize_t count, PyObject *names);

static inline bool is_given(PyObject *argument) { return argument && argument != Py_None; }

#define FASTCALL_PARAMETERS                                                                        \
    PyObject *Py_UNUSED(module), PyObject *const *values, Py_ssize_t count, PyObject *names
