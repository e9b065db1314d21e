#include "python/arrays/storage.h"

#include "exec/placement.h"
#include "plan/moves.h"
#include "python/arrays/host_array.h"
#include "python/arrays/operand.h"
#include "python/arrays/operation.h"
#include "python/arrays/quantized.h"
#include "python/supervise.h"

// No product is made here.
static const Embedder EMBEDDER = {count_gpus_without_gil,
                                  .warn_of_unusable_gpu = warn_once_of_unusable_gpu};

static Status import(const char *function, Arguments arguments, const Options *options,
                     PyObject **result) {
    const char *name = arguments[KEY_B] ? PyUnicode_AsUTF8AndSize(arguments[KEY_B], NULL) : "x";
    TRY(raised_unless(name));
    return import_operand(function, name, arguments[KEY_A], options, REFUSE_SPECIAL, result);
}

PyObject *py_operand(FASTCALL_PARAMETERS) {
    static const Signature SIGNATURE = {{KEY_A, KEY_B}, 2, 1, OPTION_KEYS};
    return perform(import, &SIGNATURE, values, count, names);
}

static const Signature OF_OUT = {{KEY_OUT}, 1, 1, OPTION_KEYS};

static Status import_out(const char *function, Arguments arguments, const Options *options,
                         PyObject **result) {
    return import_output(function, arguments[KEY_OUT], options, REFUSE_SPECIAL, result);
}

PyObject *py_output(FASTCALL_PARAMETERS) {
    return perform(import_out, &OF_OUT, values, count, names);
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
    Plan plan;
    plan_begin_copy(&plan, &to, &from);
    return run_and_clear(function, &plan, options, (PyObject *[MOST_ARRAYS]){arrays[0], arrays[1]},
                         result);
}

PyObject *py_copy(FASTCALL_PARAMETERS) {
    static const Signature SIGNATURE = {{KEY_OUT, KEY_A}, 2, 2, OPTION_KEYS};
    return perform(copy, &SIGNATURE, values, count, names);
}

static Status conjugate(const char *function, Arguments arguments, const Options *options,
                        PyObject **result) {
    View view;
    TRY(describe_output(arguments[KEY_OUT], "the array", &view));
    if (view.device == HOST || !type_is_complex(view.type))
        return fail(STATUS_TYPE_ERROR, "the array must be complex, and on a GPU");
    Plan plan;
    plan_begin(&plan, view.device);
    if (view_size(&view) > 0) plan_add_move(&plan, STEP_CONJUGATE, "x", &view, &view);
    return run_and_clear(function, &plan, options, (PyObject *[MOST_ARRAYS]){arguments[KEY_OUT]},
                         result);
}

PyObject *py_conjugate(FASTCALL_PARAMETERS) {
    return perform(conjugate, &OF_OUT, values, count, names);
}

// Both take the floats as a, and the quantized array's parts as b.
static Status describe_both(Arguments arguments, View *floats, QuantizedParts *parts) {
    TRY(describe_array(arguments[KEY_A], "the array", floats));
    TRY(quantized_parse(parts, arguments[KEY_B]));
    TRY(quantized_describe(parts));
    while (floats->rank < 2) view_insert_axis(floats, 0);
    const View *values = &parts->views[PART_VALUES];
    bool fits = floats->rank == values->rank && view_columns(floats) == parts->columns &&
                !memcmp(floats->shape, values->shape, column_axis(floats) * sizeof *floats->shape);
    for (int part = 0; part < QUANTIZED_ARRAYS; part++)
        fits &= !parts->arrays[part] || parts->views[part].device == floats->device;
    return fits ? STATUS_OK : fail(STATUS_VALUE_ERROR, "the arrays differ in shape or device");
}

static Status quantize(const char *function, Arguments arguments, const Options *options,
                       PyObject **result) {
    View floats;
    QuantizedParts parts;
    TRY(describe_both(arguments, &floats, &parts));
    const QuantizedView to = quantized_view(&parts);
    Plan plan;
    plan_begin(&plan, floats.device);
    if (view_size(&floats) > 0) plan_add_quantize(&plan, "weight", &to, &floats);
    PyObject *const arrays[MOST_ARRAYS] = {parts.arrays[PART_VALUES], parts.arrays[PART_SCALE],
                                           arguments[KEY_A]};
    return run_and_clear(function, &plan, options, arrays, result);
}

static Status dequantize(const char *function, Arguments arguments, const Options *options,
                         PyObject **result) {
    View floats;
    QuantizedParts parts;
    TRY(describe_both(arguments, &floats, &parts));
    const QuantizedView from = quantized_view(&parts);
    Plan plan;
    plan_begin(&plan, floats.device);
    if (view_size(&floats) > 0) plan_add_dequantize(&plan, "weight", &floats, &from);
    PyObject *const arrays[MOST_ARRAYS] = {arguments[KEY_A], parts.arrays[PART_VALUES],
                                           parts.arrays[PART_SCALE], parts.arrays[PART_ZERO]};
    return run_and_clear(function, &plan, options, arrays, result);
}

static const Signature OF_BOTH = {{KEY_A, KEY_B}, 2, 2, OPTION_KEYS};

PyObject *py_quantize(FASTCALL_PARAMETERS) {
    return perform(quantize, &OF_BOTH, values, count, names);
}

PyObject *py_dequantize(FASTCALL_PARAMETERS) {
    return perform(dequantize, &OF_BOTH, values, count, names);
}
