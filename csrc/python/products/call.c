#include "python/products/call.h"

#include "python/options.h"

PyObject *call_product(const Product *product, Action action, PyObject *const *values,
                       Py_ssize_t count, PyObject *names) {
    FloatMode callers_mode;
    float_mode_enter(&callers_mode);
    Call call;
    call.product = product;
    call.function = action.function;
    call.is_left_to_numpy = false;
    call.library = (Library){0};
    call.results[0] = call.results[1] = NULL;
    for (Role role = 0; role < ROLE_COUNT; role++) call.arrays[role] = call.foreign[role] = NULL;
    problem_begin(&call.problem, product->names);
    Signature signature = product->signature;
    signature.keywords |= action.keywords;

    PyObject *result = NULL;
    Status status = arguments_parse(call.arguments, &signature, values, count, names);
    if (status == STATUS_OK) status = options_parse(&call.context.options, call.arguments);
    if (status == STATUS_OK) status = product->describe(&call);
    if (status == STATUS_OK) status = action.act(&call, &result);
    // Raising comes first, because freeing an array may replace the status's message.
    if (status != STATUS_OK) result = raise_status(call.function, status);
    for (Role role = 0; role < ROLE_COUNT; role++) Py_XDECREF(call.arrays[role]);
    Py_XDECREF(call.results[0]);
    Py_XDECREF(call.results[1]);
    float_mode_leave(&callers_mode);
    return result;
}

Status call_import(Call *call, Role input, PyObject *value) {
    // This comes first, since a library's row is what trusts its exchange table.
    if (input == ROLE_A && !PyArray_CheckExact(value) && !is_device_array(value))
        TRY(library_of(value, &call->library));
    TRY(import_for_call(value, &call->arrays[input]));
    if (call->arrays[input]) return STATUS_OK;
    TRY(import_operand(call->function, role_name(&call->problem, input), value,
                       &call->context.options, call->product->special, &call->arrays[input]));
    if (call->arrays[input] != value) call->foreign[input] = value;
    return STATUS_OK;
}

Status call_import_out(Call *call) {
    PyObject **out = &call->arguments[KEY_OUT];
    // NumPy's functions also take their outputs as a tuple.
    if (*out && PyTuple_Check(*out) && PyTuple_Size(*out) == 1) *out = PyTuple_GetItem(*out, 0);
    if (!is_given(*out)) return STATUS_OK;
    TRY(import_for_call(*out, &call->out));
    if (!call->out) {
        TRY(import_output(call->function, *out, &call->context.options, call->product->special,
                          &call->out));
    }
    if (call->out != *out) call->foreign[ROLE_D] = *out;
    return STATUS_OK;
}

Status call_import_product(Call *call) {
    PyObject **given = call->arguments;
    TRY(call_import(call, ROLE_A, given[KEY_A]));
    TRY(call_import(call, ROLE_B, given[KEY_B]));
    if (is_given(given[KEY_C])) TRY(call_import(call, ROLE_C, given[KEY_C]));
    return call_import_out(call);
}

static Status describe_operand(const Call *call, PyObject *array, const char *name, View *view) {
    TRY(describe_array(array, name, view));
    if (call->context.options.precision != TYPE_I8 || view->type == TYPE_I8) return STATUS_OK;
    return discard_result(
        PyObject_CallFunction(hooks.check_int8, "ssO", call->function, name, array));
}

static bool fits_result(const View *out, const View *result, int matrix_axes, bool may_add_batch) {
    if (out->rank < result->rank || (out->rank > result->rank && !may_add_batch)) return false;
    for (int from_end = 1; from_end <= result->rank; from_end++) {
        const int64_t length = result->shape[result->rank - from_end];
        const bool broadcasts = may_add_batch && from_end > matrix_axes && length == 1;
        if (out->shape[out->rank - from_end] != length && !broadcasts) return false;
    }
    return true;
}

Status call_describe_operands(Call *call) {
    if (call->context.options.precision == TYPE_E4M3) {
        return fail(STATUS_VALUE_ERROR, "precision='fp8' is for linear with a float8 weight; here, "
                                        "convert the operands to float8_e4m3fn yourself");
    }
    TRY(describe_operand(call, call->a, "a", &call->problem.a));
    return describe_operand(call, call->b, "b", &call->problem.b);
}

// Only where two arrays could have labels can they disagree.
Status call_check_labels(const Call *call) {
    const Problem *p = &call->problem;
    int count = 0;
    const RoleSet labelled = GEMM_ROLES | ROLE_BIT(ROLE_BIAS) | ROLE_BIT(ROLE_GATE);
    FOR_EACH_ROLE (role, labelled) count += call->foreign[role] != NULL;
    if (count < 2) return STATUS_OK;
    PyObject *arrays = PyDict_New();
    FOR_EACH_ROLE (role, labelled) {
        if (arrays && call->foreign[role] &&
            PyDict_SetItemString(arrays, role_name(p, role), call->foreign[role]) < 0)
            Py_CLEAR(arrays);
    }
    return discard_result(PyObject_CallFunction(hooks.check_labels, "sNii", call->function, arrays,
                                                p->a.rank, p->b.rank));
}

Status call_describe_result(Call *call, bool out_may_add_batch) {
    Problem *p = &call->problem;
    TRY(call_check_labels(call));
    if (!call->out) return problem_result_shape(p, &p->d);

    View result;
    TRY(problem_result_shape(p, &result));
    TRY(describe_output(call->out, "out", &p->d));
    const int matrix_axes = (p->a.rank > 1) + (p->b.rank > 1);
    if (fits_result(&p->d, &result, matrix_axes, out_may_add_batch) &&
        p->d.rank - matrix_axes + 2 <= MAX_RANK) {
        return STATUS_OK;
    }
    return fail(STATUS_VALUE_ERROR,
                "out is %s, but the result is %s, and an output is non-broadcastable",
                view_shape_text(&p->d).text, view_shape_text(&result).text);
}

Status call_parse_result_type(const Call *call, Type *type) {
    PyObject *out_dtype = call->arguments[KEY_OUT_DTYPE];
    *type = TYPE_NONE;
    if (is_given(out_dtype)) TRY(parse_type(out_dtype, "out_dtype", type));
    if (!call->out) return STATUS_OK;
    const Type of_out = call->problem.d.type;
    if (*type != TYPE_NONE && *type != of_out) {
        return fail(STATUS_TYPE_ERROR, "out is %s, but out_dtype is %s; give one of them",
                    type_name(of_out), type_name(*type));
    }
    *type = of_out;
    return STATUS_OK;
}
