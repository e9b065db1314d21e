// linear: a product with the weight's transpose, whose epilogue is the rest of the layer.
#include "python/products/products.h"
#include "python/products/run.h"

static Status parse_activation(PyObject *value, Activation *activation) {
    static const char *const NAMES[] = {
        [ACTIVATION_RELU] = "relu",           [ACTIVATION_GELU] = "gelu",
        [ACTIVATION_GELU_TANH] = "gelu_tanh", [ACTIVATION_SILU] = "silu",
        [ACTIVATION_TANH] = "tanh",           [ACTIVATION_SIGMOID] = "sigmoid",
    };
    *activation = ACTIVATION_NONE;
    if (!is_given(value)) return STATUS_OK;
    while (++*activation < sizeof NAMES / sizeof *NAMES) {
        if (is_text(value, NAMES[*activation])) return STATUS_OK;
    }
    return fail_on_value(STATUS_VALUE_ERROR, "activation", value,
                         "None, 'relu', 'gelu', 'gelu_tanh', 'silu', 'tanh' or 'sigmoid'");
}

static Status import_attribute(Call *call, Role role, PyObject *owner, const char *name) {
    PyObject *value = PyObject_GetAttrString(owner, name);
    TRY(raised_unless(value));
    const Status status = call_import(call, role, value);
    Py_DECREF(value);
    return status;
}

static Status import_arrays(Call *call) {
    PyObject **given = call->arguments, *weight = given[KEY_WEIGHT];
    TRY(call_import(call, ROLE_A, given[KEY_X]));
    if (PyObject_TypeCheck(weight, (PyTypeObject *)hooks.Quantized)) {
        TRY(import_attribute(call, ROLE_B, weight, "values"));
        TRY(import_attribute(call, ROLE_WEIGHT_SCALE, weight, "scale"));
    } else {
        TRY(call_import(call, ROLE_B, weight));
    }
    if (is_given(given[KEY_BIAS])) TRY(call_import(call, ROLE_BIAS, given[KEY_BIAS]));
    if (is_given(given[KEY_RESIDUAL])) TRY(call_import(call, ROLE_C, given[KEY_RESIDUAL]));
    return call_import_out(call);
}

static Status check_shapes(const View *x, const View *weight) {
    if (weight->rank != 2) {
        return fail(STATUS_VALUE_ERROR, "weight is %s, but it must be (out_features, in_features)",
                    view_shape_text(weight).text);
    }
    const int64_t features = x->rank > 0 ? x->shape[x->rank - 1] : -1;
    if (features == weight->shape[1]) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "x is %s and weight is %s, but their last axes must match%s",
                view_shape_text(x).text, view_shape_text(weight).text,
                features == weight->shape[0] ? "; did you mean weight.T?" : "");
}

static Status describe_operands(Call *call) {
    Problem *p = &call->problem;
    TRY(describe_array(call->a, "x", &p->a));
    TRY(describe_array(call->b, "weight", &p->b));
    TRY(check_shapes(&p->a, &p->b));
    view_swap_axes(&p->b, 0, 1);
    TRY(call_describe_result(call, false));
    Type result = TYPE_NONE;
    TRY(call_parse_result_type(call, &result));
    const bool is_quantized = call->arrays[ROLE_WEIGHT_SCALE] != NULL;
    TRY(arithmetic_for_linear(&p->arithmetic, p->a.type, p->b.type, is_quantized, result,
                              &call->context.options));
    p->scales_x = arithmetic_scales_rows(&p->arithmetic, p->a.type, &call->context.options);
    return STATUS_OK;
}

// Leaves `view` broadcast to the result, if it has one value for each output feature, or one in
// all.
static bool spread_over_features(View *view, const View *d) {
    const int64_t size = view_size(view);
    while (view->rank > 1 && view->shape[0] == 1) view_remove_axis(view, 0);
    return view->rank <= 1 && (size == 1 || size == d->shape[d->rank - 1]) &&
           view_broadcast(view, d);
}

static Status describe_addend(Call *call, Role role) {
    Problem *p = &call->problem;
    View *view = &p->views[role];
    const char *name = role_name(p, role);
    TRY(describe_array(call->arrays[role], name, view));
    if (type_is_complex(view->type))
        return fail(STATUS_TYPE_ERROR, "%s is %s, but it must be real", name,
                    type_name(view->type));
    if (role == ROLE_BIAS ? spread_over_features(view, &p->d) : view_broadcast(view, &p->d))
        return STATUS_OK;
    TRY(describe_array(call->arrays[role], name, view));
    if (role == ROLE_BIAS) {
        return fail(STATUS_VALUE_ERROR,
                    "bias is %s, but it must be (%lld,): one for each row of the weight",
                    view_shape_text(view).text, (long long)view_columns(&p->b));
    }
    return fail(STATUS_VALUE_ERROR, "residual is %s, which does not broadcast to the result, %s",
                view_shape_text(view).text, view_shape_text(&p->d).text);
}

static Status describe_scale(Call *call) {
    Problem *p = &call->problem;
    View *scale = &p->views[ROLE_WEIGHT_SCALE];
    TRY(describe_array(call->arrays[ROLE_WEIGHT_SCALE], "scale", scale));
    if (scale->rank == 2 && scale->shape[1] == 1) {
        view_remove_axis(scale, 1);
        if (spread_over_features(scale, &p->d)) return STATUS_OK;
    } else if (view_size(scale) == 1 && spread_over_features(scale, &p->d)) {
        return STATUS_OK;
    }
    if (scale->rank == 1 && view_rows(&p->b) == view_columns(&p->b)) {
        return fail(STATUS_VALUE_ERROR,
                    "the weight's scale is %s, which fits both its axes; give Quantized "
                    "scale[:, None] for one to each output feature, or scale[None, :] for one to "
                    "each input, which only dequantize takes",
                    view_shape_text(scale).text);
    }
    return fail(STATUS_VALUE_ERROR,
                "the weight must have one scale for each output feature, or one in "
                "all; quantize it with axis=0 or axis=None");
}

static Status describe_linear(Call *call) {
    Epilogue *epilogue = &call->problem.epilogue;
    TRY(import_arrays(call));
    TRY(parse_activation(call->arguments[KEY_ACTIVATION], &epilogue->activation));
    if (call_keeps_preactivation(call) && (epilogue->activation == ACTIVATION_NONE || call->out ||
                                           is_device_array(call->arguments[KEY_X])))
        return fail(STATUS_VALUE_ERROR,
                    "_preactivation needs an activation, no out, and no DeviceArray as x");
    TRY(describe_operands(call));
    if (call->c) epilogue->beta = SCALAR_ONE;
    if (call->c) TRY(describe_addend(call, ROLE_C));
    if (call->arrays[ROLE_BIAS]) TRY(describe_addend(call, ROLE_BIAS));
    if (call->arrays[ROLE_WEIGHT_SCALE]) TRY(describe_scale(call));
    for (Role role = ROLE_BIAS; role < ROLE_COUNT; role++)
        epilogue->vectors |= call->arrays[role] ? ROLE_BIT(role) : 0;
    return STATUS_OK;
}

const Product LINEAR = {
    .name = "linear",
    .signature = {{KEY_X, KEY_WEIGHT, KEY_BIAS},
                  3,
                  2,
                  PRODUCT_KEYS | KEY_BIT(KEY_X) | KEY_BIT(KEY_WEIGHT) | KEY_BIT(KEY_BIAS) |
                      KEY_BIT(KEY_ACTIVATION) | KEY_BIT(KEY_RESIDUAL) | KEY_BIT(KEY_OUT_DTYPE) |
                      KEY_BIT(KEY_PREACTIVATION)},
    .names = {"x", "weight", "residual", "out", "bias", "scale"},
    .has_weight = true,
    .describe = describe_linear,
    .run = call_run,
};
