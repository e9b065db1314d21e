// matmul: NumPy's rules for types, and NumPy itself for whatever needs more than a kernel.
#include "python/call.h"
#include "python/products.h"

static bool is_beyond_kernels(PyObject *array) {
    return array && (array == Py_None || array_element_type(array) == TYPE_NONE);
}

static bool needs_numpy(const Call *call) {
    for (Key key = FIRST_NUMPY_KEY; key < KEY_COUNT; key++) {
        if (call->arguments[key]) return true;
    }
    return is_beyond_kernels(call->a) || is_beyond_kernels(call->b) || is_beyond_kernels(call->out);
}

static Status pass_to_numpy(const Call *call, PyObject **result) {
    if (is_device_array(call->a) || is_device_array(call->b) ||
        (call->out && is_device_array(call->out))) {
        return fail(STATUS_TYPE_ERROR,
                    "only NumPy has these types, subclasses or keywords, and it cannot use a "
                    "device array; download that with .numpy()");
    }
    PyObject *keywords = PyDict_New();
    for (Key key = KEY_OUT; keywords && key < KEY_COUNT; key++) {
        PyObject *value = call->arguments[key];
        if (value && PyDict_SetItem(keywords, key_names[key], value) < 0) Py_CLEAR(keywords);
    }
    PyObject *numpy = keywords ? PyImport_ImportModule("numpy") : NULL;
    PyObject *function = numpy ? PyObject_GetAttrString(numpy, "matmul") : NULL;
    PyObject *operands =
        function ? PyTuple_Pack(2, call->arguments[KEY_A], call->arguments[KEY_B]) : NULL;
    if (operands) *result = PyObject_Call(function, operands, keywords);
    Py_XDECREF(operands);
    Py_XDECREF(function);
    Py_XDECREF(numpy);
    Py_XDECREF(keywords);
    return raised_unless(*result);
}

// The type that NumPy would compute in, or TYPE_NONE if no kernel has it.
static Status find_loop(const Call *call, Type *loop) {
    PyObject *dtype = call->arguments[KEY_DTYPE];
    *loop = type_promote(array_element_type(call->a), array_element_type(call->b));
    if (!is_given(dtype) && (!call->out || array_element_type(call->out) == *loop))
        return STATUS_OK;
    // Casts are involved, so let NumPy allow or refuse them.
    PyObject *resolved =
        PyObject_CallFunction(hooks.matmul_loop, "OOOO", call->a, call->b,
                              call->out ? call->out : Py_None, dtype ? dtype : Py_None);
    TRY(raised_unless(resolved));
    *loop = type_of_dtype((PyArray_Descr *)resolved);
    Py_DECREF(resolved);
    return STATUS_OK;
}

static Status multiply(Call *call, PyObject **result) {
    TRY(call_import_product(call));
    Type loop = TYPE_NONE;
    if (!needs_numpy(call)) TRY(find_loop(call, &loop));
    if (loop == TYPE_NONE) return pass_to_numpy(call, result);

    Problem *p = &call->problem;
    TRY(call_describe_operands(call));
    TRY(call_describe_result(call, true));
    TRY(arithmetic_for_matmul(&p->arithmetic, p->a.type, p->b.type, loop, &call->options));
    p->alpha = (Scalar){1, 1};
    p->beta = (Scalar){0, 0};
    return call_run(call, result);
}

PyObject *py_matmul(FASTCALL_PARAMETERS) {
    static const Signature SIGNATURE = {{KEY_A, KEY_B, KEY_OUT},
                                        3,
                                        2,
                                        OPTION_KEYS | NUMPY_KEYS | KEY_BIT(KEY_OUT) |
                                            KEY_BIT(KEY_DTYPE)};
    Call call;
    PyObject *result = NULL;
    Status status = call_parse(&call, "matmul", &SIGNATURE, DEFER_SPECIAL, values, count, names);
    if (status == STATUS_OK) status = multiply(&call, &result);
    return call_end(&call, status, result);
}
