// matmul: NumPy's rules for types, and NumPy itself for whatever needs more than a kernel.
#include "python/products/products.h"
#include "python/products/run.h"

static bool is_beyond_kernels(PyObject *array) {
    return array && (array == Py_None || array_element_type(array) == TYPE_NONE);
}

static bool needs_numpy(const Call *call) {
    for (Key key = FIRST_NUMPY_KEY; key < KEY_COUNT; key++) {
        if (call->arguments[key]) return true;
    }
    return is_beyond_kernels(call->a) || is_beyond_kernels(call->b) || is_beyond_kernels(call->out);
}

static bool has_device_array(const Call *call) {
    return is_device_array(call->a) || is_device_array(call->b) ||
           (call->out && is_device_array(call->out));
}

static Status pass_to_numpy(const Call *call, PyObject **result) {
    PyObject *a = call->arguments[KEY_A], *b = call->arguments[KEY_B];
    if (call->foreign[ROLE_A] && call->foreign[ROLE_B] && !call->arguments[KEY_AXES])
        TRY(discard_result(PyObject_CallFunction(hooks.check_labels_for_numpy, "OO", a, b)));
    if (has_device_array(call)) {
        return fail(STATUS_TYPE_ERROR,
                    "only NumPy has these types, subclasses or keywords, and it cannot use a "
                    "device array; download that with .numpy()");
    }
    PyObject *keywords = PyDict_New();
    for (Key key = KEY_OUT; keywords && key < KEY_COUNT; key++) {
        PyObject *value = call->arguments[key];
        const bool is_ours = key >= FIRST_PRIVATE_KEY && key < FIRST_NUMPY_KEY;
        if (value && !is_ours && PyDict_SetItem(keywords, key_names[key], value) < 0)
            Py_CLEAR(keywords);
    }
    PyObject *operands = keywords ? PyTuple_Pack(2, a, b) : NULL;
    if (operands) *result = PyObject_Call(hooks.numpy_matmul, operands, keywords);
    Py_XDECREF(operands);
    Py_XDECREF(keywords);
    return raised_unless(*result);
}

// The type that NumPy would compute in, or TYPE_NONE if no kernel has it.
static Status find_loop(const Call *call, Type *loop) {
    PyObject *dtype = call->arguments[KEY_DTYPE];
    const Type a = array_element_type(call->a), b = array_element_type(call->b);
    *loop = a == TYPE_BF16 && b == a && call->library.keeps_bfloat16 ? a : type_promote(a, b);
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

static bool is_long_long(PyObject *array) {
    const int number = PyArray_Check(array) ? PyArray_TYPE((PyArrayObject *)array) : NPY_NOTYPE;
    return number == NPY_LONGLONG || number == NPY_ULONGLONG;
}

static bool was_subclass(const Call *call, Role operand) {
    return call->foreign[operand] && PyArray_Check(call->foreign[operand]);
}

// NumPy tells C's long from its long long, where the type table has one int64; and of masked
// arrays, it makes one.
static Status spell_as_numpy(const Call *call, PyObject **result) {
    PyObject *dtype = call->arguments[KEY_DTYPE], *ours = *result;
    const bool may_differ = is_given(dtype) || is_long_long(call->a) || is_long_long(call->b) ||
                            was_subclass(call, ROLE_A) || was_subclass(call, ROLE_B);
    if (!may_differ || is_given(call->arguments[KEY_OUT]) ||
        !(PyArray_Check(ours) || PyArray_IsScalar(ours, Generic)))
        return STATUS_OK;
    *result = PyObject_CallFunctionObjArgs(hooks.in_numpys_type, ours, call->a, call->b,
                                           dtype ? dtype : Py_None, call->arguments[KEY_A],
                                           call->arguments[KEY_B], NULL);
    Py_DECREF(ours);
    return raised_unless(*result);
}

static Status describe_matmul(Call *call) {
    Problem *p = &call->problem;
    TRY(call_import_product(call));
    Type loop = TYPE_NONE;
    if (!needs_numpy(call)) TRY(find_loop(call, &loop));
    call->is_left_to_numpy = loop == TYPE_NONE;
    if (call->is_left_to_numpy) return STATUS_OK;
    TRY(call_describe_operands(call));
    TRY(call_describe_result(call, true));
    return arithmetic_for_matmul(&p->arithmetic, p->a.type, p->b.type, loop,
                                 &call->context.options);
}

static Status run_matmul(Call *call, PyObject **result) {
    if (call->is_left_to_numpy) return pass_to_numpy(call, result);
    TRY(call_run(call, result));
    return spell_as_numpy(call, result);
}

const Product MATMUL = {
    .name = "matmul",
    .signature = {{KEY_A, KEY_B, KEY_OUT}, 3, 2, PRODUCT_KEYS | NUMPY_KEYS | KEY_BIT(KEY_DTYPE)},
    .special = DEFER_SPECIAL,
    .names = {"a", "b", "c", "out"},
    .describe = describe_matmul,
    .run = run_matmul,
};
