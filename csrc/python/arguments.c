#include "python/arguments.h"

static const char *const SPELLINGS[KEY_COUNT] = {
    [KEY_BACKEND] = "backend",
    [KEY_PRECISION] = "precision",
    [KEY_ACCUMULATE] = "accumulate",
    [KEY_REPRODUCIBLE] = "reproducible",
    [KEY_DEVICE] = "device",
    [KEY_STREAM] = "stream",
    [KEY_THREADS] = "threads",
    [KEY_MEMORY_LIMIT] = "memory_limit",
    [KEY_PROGRESS] = "progress",
    [KEY_A] = "a",
    [KEY_B] = "b",
    [KEY_C] = "c",
    [KEY_X] = "x",
    [KEY_WEIGHT] = "weight",
    [KEY_BIAS] = "bias",
    [KEY_ACTIVATION] = "activation",
    [KEY_RESIDUAL] = "residual",
    [KEY_GATE] = "gate",
    [KEY_OFFSETS] = "offsets",
    [KEY_QUERIES] = "queries",
    [KEY_POINTS] = "points",
    [KEY_K] = "k",
    [KEY_METRIC] = "metric",
    [KEY_ALPHA] = "alpha",
    [KEY_BETA] = "beta",
    [KEY_OUT] = "out",
    [KEY_OUT_DTYPE] = "out_dtype",
    [KEY_DTYPE] = "dtype",
    [KEY_SHAPE] = "shape",
    [KEY_CANDIDATE] = "_candidate",
    [KEY_PREACTIVATION] = "_preactivation",
    [KEY_PRETEND_GPU] = "_pretend_gpu",
    [KEY_PARTITION] = "_partition",
    [KEY_AXES] = "axes",
    [KEY_AXIS] = "axis",
    [KEY_KEEPDIMS] = "keepdims",
    [KEY_CASTING] = "casting",
    [KEY_ORDER] = "order",
    [KEY_SUBOK] = "subok",
    [KEY_SIGNATURE] = "signature",
};

PyObject *key_names[KEY_COUNT];

Status arguments_init(void) {
    for (Key key = 0; key < KEY_COUNT; key++) {
        key_names[key] = PyUnicode_InternFromString(SPELLINGS[key]);
        TRY(raised_unless(key_names[key]));
    }
    return STATUS_OK;
}

static Key find_key(PyObject *name) {
    // Keywords in source code are interned, so the first loop nearly always finds them.
    for (Key key = 0; key < KEY_COUNT; key++) {
        if (name == key_names[key]) return key;
    }
    Key key = 0;
    while (key < KEY_COUNT && PyUnicode_CompareWithASCIIString(name, SPELLINGS[key]) != 0) key++;
    return key;
}

static Status fail_on_keyword(PyObject *name, KeySet keywords) {
    char known[256] = "";
    for (Key key = 0; key < FIRST_PRIVATE_KEY; key++) {
        const size_t used = strlen(known);
        if (keywords & KEY_BIT(key)) {
            snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "one of ",
                     SPELLINGS[key]);
        }
    }
    return fail_on_value(STATUS_TYPE_ERROR, "a keyword", name, known);
}

Status arguments_parse(Arguments arguments, const Signature *signature, PyObject *const *values,
                       Py_ssize_t count, PyObject *names) {
    memset((void *)arguments, 0, sizeof(Arguments));
    if (count > signature->positional_count) {
        return fail(STATUS_TYPE_ERROR, "takes at most %d positional arguments, but %zd were given",
                    signature->positional_count, count);
    }
    for (int i = 0; i < count; i++) arguments[signature->positional[i]] = values[i];
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++) {
        PyObject *name = PyTuple_GetItem(names, i);
        const Key key = find_key(name);
        if (key == KEY_COUNT || !(signature->keywords & KEY_BIT(key))) {
            return fail_on_keyword(name, signature->keywords);
        }
        if (arguments[key]) return fail(STATUS_TYPE_ERROR, "%s was given twice", SPELLINGS[key]);
        arguments[key] = values[count + i];
    }
    for (int i = 0; i < signature->required_count; i++) {
        const Key key = signature->positional[i];
        if (!arguments[key]) return fail(STATUS_TYPE_ERROR, "%s is missing", SPELLINGS[key]);
    }
    return STATUS_OK;
}
