#include "python/arrays/storage.h"

#include "base/float_mode.h"
#include "exec/placement.h"
#include "plan/moves.h"
#include "python/arrays/host_array.h"
#include "python/arrays/operand.h"
#include "python/arrays/packed_copies.h"
#include "python/options.h"
#include "python/supervise.h"

// No product is made here.
static const Embedder EMBEDDER = {count_gpus_without_gil,
                                  .warn_of_unusable_gpu = warn_once_of_unusable_gpu};

typedef Status Operation(const char *function, Arguments arguments, const Options *options,
                         PyObject **result);

static PyObject *perform(Operation *operation, const Signature *signature, PyObject *const *values,
                         Py_ssize_t count, PyObject *names) {
    const char *function = count > 0 ? PyUnicode_AsUTF8AndSize(values[0], NULL) : NULL;
    if (!function) return PyErr_Format(PyExc_TypeError, "the first argument must name a function");
    Arguments arguments;
    Options options;
    PyObject *result = NULL;
    FloatMode callers_mode;
    float_mode_enter(&callers_mode);
    Status status = arguments_parse(arguments, signature, values + 1, count - 1, names);
    if (status == STATUS_OK) status = options_parse(&options, arguments);
    if (status == STATUS_OK) status = operation(function, arguments, &options, &result);
    float_mode_leave(&callers_mode);
    return status == STATUS_OK ? result : raise_status(function, status);
}

static Status import(const char *function, Arguments arguments, const Options *options,
                     PyObject **result) {
    return import_operand(function, "x", arguments[KEY_A], options, REFUSE_SPECIAL, result);
}

PyObject *py_operand(FASTCALL_PARAMETERS) {
    static const Signature SIGNATURE = {{KEY_A}, 1, 1, OPTION_KEYS};
    return perform(import, &SIGNATURE, values, count, names);
}

static Status find_device(const char *Py_UNUSED(function), Arguments Py_UNUSED(arguments),
                          const Options *options, PyObject **result) {
    int device = HOST;
    TRY(device_for_arrays(&EMBEDDER, options, &device));
    *result = device_as_object(device);
    return raised_unless(*result);
}

PyObject *py_device(FASTCALL_PARAMETERS) {
    static const Signature SIGNATURE = {.keywords = OPTION_KEYS};
    return perform(find_device, &SIGNATURE, values, count, names);
}

static Status allocate(const char *Py_UNUSED(function), Arguments arguments, const Options *options,
                       PyObject **result) {
    View view = {0};
    View model;
    TRY(parse_type(arguments[KEY_DTYPE], "dtype", &view.type));
    TRY(parse_geometry(&view, arguments[KEY_SHAPE], NULL));
    if (arguments[KEY_A]) TRY(describe_array(arguments[KEY_A], "x", &model));
    const int64_t bytes = arguments[KEY_A] ? view_lay_out_like(&view, &model) : view_lay_out(&view);
    TRY(device_for_arrays(&EMBEDDER, options, &view.device));
    return array_allocate(&view, bytes, options->stream, result);
}

PyObject *py_empty(FASTCALL_PARAMETERS) {
    static const Signature SIGNATURE = {{KEY_SHAPE, KEY_DTYPE, KEY_A}, 3, 2, OPTION_KEYS};
    return perform(allocate, &SIGNATURE, values, count, names);
}

PyObject *py_empty_on_host(PyObject *Py_UNUSED(module), PyObject *model) {
    View view;
    PyObject *array = NULL;
    Status status = describe_array(model, "x", &view);
    if (status == STATUS_OK) status = host_array_allocate(&view, view.device != HOST, &array);
    return status == STATUS_OK ? array : raise_status("numpy", status);
}

static Status copy(const char *function, Arguments arguments, const Options *options,
                   PyObject **result) {
    PyObject *const arrays[] = {arguments[KEY_OUT], arguments[KEY_A]};
    View to, from;
    TRY(describe_output(arrays[0], "the array", &to));
    TRY(describe_array(arrays[1], "the value", &from));
    if (type_is_complex(from.type) && !type_is_complex(to.type)) {
        return fail(STATUS_TYPE_ERROR, "%s would lose the imaginary parts of %s",
                    type_name(to.type), type_name(from.type));
    }
    const ShapeText given = view_shape_text(&from);
    while (from.rank > to.rank && from.shape[0] == 1) view_remove_axis(&from, 0);
    if (!view_broadcast(&from, &to)) {
        return fail(STATUS_VALUE_ERROR, "the value is %s, which does not broadcast to %s",
                    given.text, view_shape_text(&to).text);
    }
    Options settled = *options;
    if (to.device == HOST || from.device == HOST) TRY(options_settle_threads(&settled));
    TRY(arrays_follow_streams(&settled, arrays, 2));
    TRY(note_write(array_lender(arrays[0])));
    Buffer *const buffers[ROLE_COUNT] = {buffer_of(arrays[0]), buffer_of(arrays[1])};
    Plan plan;
    plan_begin_copy(&plan, &to, &from);
    const Status status =
        supervise(function, &(Submission){&plan, NULL, &settled, .buffers = buffers});
    plan_clear(&plan);
    packed_copies_drop(buffer_of(arrays[0]));
    TRY(status);
    *result = Py_NewRef(Py_None);
    return STATUS_OK;
}

PyObject *py_copy(FASTCALL_PARAMETERS) {
    static const Signature SIGNATURE = {{KEY_OUT, KEY_A}, 2, 2, OPTION_KEYS};
    return perform(copy, &SIGNATURE, values, count, names);
}
