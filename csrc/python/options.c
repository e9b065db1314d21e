#include "python/options.h"

#include "base/integers.h"
#include "exec/placement.h"
#include "host/thread_pool.h"

static Status parse_backend(Options *options, PyObject *value) {
    static const char EXPECTED[] = "'auto', 'gpu', 'wgmma', 'wmma', 'simt', 'cpu', 'emulated', or "
                                   "a name from tcgemm.kernels()";
    if (value) {
        const char *name = PyUnicode_Check(value) ? PyUnicode_AsUTF8AndSize(value, NULL) : NULL;
        if (name && options_set_backend(options, name)) return STATUS_OK;
        return fail_on_value(STATUS_VALUE_ERROR, "backend", value, EXPECTED);
    }
    const char *name = getenv("TCGEMM_BACKEND");
    if (options_set_backend(options, name && *name ? name : "auto")) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "TCGEMM_BACKEND is '%s', but it must be %s", name, EXPECTED);
}

static Status parse_precision(Options *options, PyObject *value) {
    static const char *const NAMES[TYPE_COUNT] = {
        [TYPE_F16] = "fp16",           [TYPE_BF16] = "bf16", [TYPE_TF32] = "tf32",
        [PRECISION_FP16X3] = "fp16x3", [TYPE_I8] = "int8",   [TYPE_E4M3] = "fp8"};
    for (options->precision = 0; options->precision < TYPE_COUNT; options->precision++) {
        if (NAMES[options->precision] && is_text(value, NAMES[options->precision]))
            return STATUS_OK;
    }
    return fail_on_value(STATUS_VALUE_ERROR, "precision", value,
                         "None, 'fp16', 'bf16', 'tf32', 'fp16x3', 'int8' or 'fp8'");
}

static Status parse_accumulate(Options *options, PyObject *value) {
    options->sums_in_fp16 = is_text(value, "fp16");
    if (options->sums_in_fp16) return STATUS_OK;
    return fail_on_value(STATUS_VALUE_ERROR, "accumulate", value, "None or 'fp16'");
}

static Status parse_reproducible(Options *options, PyObject *value) {
    if (!PyBool_Check(value) && !PyArray_IsScalar(value, Bool))
        return fail_on_value(STATUS_TYPE_ERROR, "reproducible", value, "True or False");
    options->is_reproducible = PyObject_IsTrue(value);
    return STATUS_OK;
}

// Numbers past `*number`'s range become its largest value.
static Status parse_count(PyObject *value, const char *name, const char *expected, int least,
                          Py_ssize_t *number) {
    *number = PyBool_Check(value) ? -1 : PyNumber_AsSsize_t(value, NULL);
    if (*number >= least) return STATUS_OK;
    const bool is_integer = !PyBool_Check(value) && !PyErr_Occurred();
    return fail_on_value(is_integer ? STATUS_VALUE_ERROR : STATUS_TYPE_ERROR, name, value,
                         expected);
}

static Status parse_plain_device(Options *options, PyObject *value) {
    static const char EXPECTED[] = "a GPU's index, 'cpu', 'cuda:0' or an array library's device";
    if (is_text(value, "cpu")) {
        options->device = HOST;
        return STATUS_OK;
    }
    if (PyUnicode_Check(value)) return fail_on_value(STATUS_VALUE_ERROR, "device", value, EXPECTED);
    Py_ssize_t index = 0;
    TRY(parse_count(value, "device", EXPECTED, 0, &index));
    options->device = (int)min(index, INT_MAX);
    return STATUS_OK;
}

static Status parse_handle(Options *options, PyObject *value) {
    static const char EXPECTED[] =
        "a CUDA stream's handle, an array library's stream, or an object with __cuda_stream__";
    Py_ssize_t address = 0;
    TRY(parse_count(value, "stream", EXPECTED, 0, &address));
    options->stream = (void *)address; // NOLINT(performance-no-int-to-ptr)
    options->names_stream = true;
    return STATUS_OK;
}

typedef Status Parser(Options *options, PyObject *value);

// `translate` turns other libraries' objects into what `parse` takes, and returns the rest.
static Status parse_translated(Options *options, PyObject *value, PyObject *translate,
                               Parser *parse) {
    if (PyLong_Check(value) || is_text(value, "cpu")) return parse(options, value);
    PyObject *plain = PyObject_CallFunctionObjArgs(translate, value, NULL);
    const Status status = plain ? parse(options, plain) : STATUS_RAISED;
    Py_XDECREF(plain);
    return status;
}

static Status parse_device(Options *options, PyObject *value) {
    return parse_translated(options, value, hooks.plain_device, parse_plain_device);
}

static Status parse_stream(Options *options, PyObject *value) {
    return parse_translated(options, value, hooks.plain_stream, parse_handle);
}

static Status parse_threads(Options *options, PyObject *value) {
    Py_ssize_t threads = 0;
    TRY(parse_count(value, "threads", "a positive integer", 1, &threads));
    options->threads = (int)min(threads, MAX_THREADS);
    return STATUS_OK;
}

static Status parse_memory_limit(Options *options, PyObject *value) {
    return parse_count(value, "memory_limit", "a positive integer, in bytes", 1,
                       &options->memory_limit);
}

static Status parse_progress(Options *options, PyObject *value) {
    options->progress = value;
    if (PyBool_Check(value) || PyCallable_Check(value)) return STATUS_OK;
    return fail_on_value(STATUS_TYPE_ERROR, "progress", value,
                         "None, True, False or a function of (done, total)");
}

static Status parse_all(Options *options, Arguments arguments, PyObject *defaults) {
    static Parser *const PARSERS[OPTION_COUNT] = {
        [KEY_BACKEND] = parse_backend,       [KEY_PRECISION] = parse_precision,
        [KEY_ACCUMULATE] = parse_accumulate, [KEY_REPRODUCIBLE] = parse_reproducible,
        [KEY_DEVICE] = parse_device,         [KEY_STREAM] = parse_stream,
        [KEY_THREADS] = parse_threads,       [KEY_MEMORY_LIMIT] = parse_memory_limit,
        [KEY_PROGRESS] = parse_progress,
    };
    *options = (Options){.precision = TYPE_NONE, .device = DEFAULT_DEVICE};
    for (Key key = 0; key < OPTION_COUNT; key++) {
        PyObject *value = arguments[key];
        if (!value && defaults != Py_None) value = PyDict_GetItem(defaults, key_names[key]);
        if (!is_given(value)) value = NULL;
        if (value || key == KEY_BACKEND) TRY(PARSERS[key](options, value));
    }
    return STATUS_OK;
}

Status options_parse(Options *options, Arguments arguments) {
    PyObject *defaults = PyObject_CallNoArgs(hooks.option_defaults);
    TRY(raised_unless(defaults));
    const Status status = parse_all(options, arguments, defaults);
    Py_DECREF(defaults);
    return status;
}

Status options_parse_alone(Options *options, PyObject *const *values, Py_ssize_t count,
                           PyObject *names) {
    static const Signature SIGNATURE = {.keywords = OPTION_KEYS};
    Arguments arguments;
    TRY(arguments_parse(arguments, &SIGNATURE, values, count, names));
    return options_parse(options, arguments);
}

// Returns the thread count that the options stand for.
PyObject *py_check_options(FASTCALL_PARAMETERS) {
    Options options;
    Status status = options_parse_alone(&options, values, count, names);
    if (status == STATUS_OK) status = options_settle_threads(&options);
    return status == STATUS_OK ? PyLong_FromLong(threads_for(options.threads, MAX_THREADS))
                               : raise_status("options", status);
}
