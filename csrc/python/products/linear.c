// linear: a product with the weight's transpose, whose epilogue is the rest of the layer.
#include "python/arrays/quantized.h"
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

// The call's arrays keep the parts alive.
static Status import_quantized(Call *call, PyObject *tuple, QuantizedParts *parts) {
    static const Role ROLES[] = {ROLE_B, ROLE_GROUP_SCALE, ROLE_GROUP_ZERO};
    TRY(quantized_parse(parts, tuple));
    for (int part = 0; part < QUANTIZED_ARRAYS; part++) {
        if (!parts->arrays[part]) continue;
        TRY(call_import(call, ROLES[part], parts->arrays[part]));
        parts->arrays[part] = call->arrays[ROLES[part]];
    }
    return STATUS_OK;
}

// Leaves `parts` without arrays unless the weight is a Quantized.
static Status import_arrays(Call *call, QuantizedParts *parts) {
    PyObject **given = call->arguments, *weight = given[KEY_WEIGHT];
    TRY(call_import(call, ROLE_A, given[KEY_X]));
    parts->arrays[PART_VALUES] = NULL;
    if (PyObject_TypeCheck(weight, (PyTypeObject *)hooks.Quantized)) {
        PyObject *tuple = PyObject_GetAttrString(weight, "_parts");
        const Status status = tuple ? import_quantized(call, tuple, parts) : STATUS_RAISED;
        Py_XDECREF(tuple);
        TRY(status);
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

static Status describe_operands(Call *call, const QuantizedParts *quantized) {
    Problem *p = &call->problem;
    TRY(describe_array(call->a, "x", &p->a));
    TRY(describe_array(call->b, "weight", &p->b));
    if (quantized && p->b.rank > 0) p->b.shape[p->b.rank - 1] = quantized->columns;
    TRY(check_shapes(&p->a, &p->b));
    view_swap_axes(&p->b, 0, 1);
    TRY(call_describe_result(call, false));
    Type result = TYPE_NONE;
    TRY(call_parse_result_type(call, &result));
    TRY(arithmetic_for_linear(&p->arithmetic, p->a.type,
                              quantized ? quantized->format.type : p->b.type, quantized, result,
                              &call->context.options));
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

static void give_scale_to_epilogue(Call *call, const View *scale) {
    Problem *p = &call->problem;
    view_copy_transposed(&p->views[ROLE_WEIGHT_SCALE], scale);
    spread_over_features(&p->views[ROLE_WEIGHT_SCALE], &p->d);
    p->epilogue.vectors |= ROLE_BIT(ROLE_WEIGHT_SCALE);
    call->arrays[ROLE_WEIGHT_SCALE] = call->arrays[ROLE_GROUP_SCALE];
    call->arrays[ROLE_GROUP_SCALE] = NULL;
}

static void describe_groups(Call *call, const QuantizedParts *parts) {
    Problem *p = &call->problem;
    const QuantizedView weight = quantized_view(parts);
    const bool quantizes_x = type_size(p->arithmetic.a) == 1;
    if (parts->columns == 0) { // nothing of it is read
        for (Role role = ROLE_GROUP_SCALE; role <= ROLE_GROUP_ZERO; role++)
            Py_CLEAR(call->arrays[role]);
    } else if (weight.format.type != TYPE_I4 && !weight.zeros && weight.format.lines == 1 &&
               view_columns(weight.scales) == 1 && !parts->is_huge) {
        give_scale_to_epilogue(call, weight.scales);
        if (!quantizes_x) p->format = (Format){weight.format.type, 1, IMPOSSIBLE_SIZE};
    } else {
        p->format = weight.format;
        p->quantizes_x = quantizes_x;
        p->groups = ROLE_BIT(ROLE_GROUP_SCALE) | (weight.zeros ? ROLE_BIT(ROLE_GROUP_ZERO) : 0);
        view_copy_transposed(&p->b, weight.values);
        view_copy_transposed(&p->views[ROLE_GROUP_SCALE], weight.scales);
        if (weight.zeros) view_copy_transposed(&p->views[ROLE_GROUP_ZERO], weight.zeros);
        arithmetic_dequantize(&p->arithmetic, &call->context.options);
        const bool would_scale_x =
            type_size(p->a.type) > 2 && call->context.options.precision == TYPE_NONE;
        if (parts->is_huge && would_scale_x) p->arithmetic.a = p->arithmetic.b;
    }
}

static Status describe_linear(Call *call) {
    Problem *p = &call->problem;
    Epilogue *epilogue = &p->epilogue;
    QuantizedParts parts;
    TRY(import_arrays(call, &parts));
    const bool is_quantized = parts.arrays[PART_VALUES];
    TRY(parse_activation(call->arguments[KEY_ACTIVATION], &epilogue->activation));
    if (call_keeps_preactivation(call) && (epilogue->activation == ACTIVATION_NONE || call->out ||
                                           is_device_array(call->arguments[KEY_X])))
        return fail(STATUS_VALUE_ERROR,
                    "_preactivation needs an activation, no out, and no DeviceArray as x");
    if (is_quantized) TRY(quantized_describe(&parts));
    TRY(describe_operands(call, is_quantized ? &parts : NULL));
    if (is_quantized) describe_groups(call, &parts);
    p->scales_x =
        p->quantizes_x || arithmetic_scales_rows(&p->arithmetic, p->a.type, &call->context.options);
    if (call->c) epilogue->beta = SCALAR_ONE;
    if (call->c) TRY(describe_addend(call, ROLE_C));
    if (!call->arrays[ROLE_BIAS]) return STATUS_OK;
    epilogue->vectors |= ROLE_BIT(ROLE_BIAS);
    return describe_addend(call, ROLE_BIAS);
}

const Product LINEAR = {
    .name = "linear",
    .signature = {{KEY_X, KEY_WEIGHT, KEY_BIAS},
                  3,
                  2,
                  PRODUCT_KEYS | KEY_BIT(KEY_X) | KEY_BIT(KEY_WEIGHT) | KEY_BIT(KEY_BIAS) |
                      KEY_BIT(KEY_ACTIVATION) | KEY_BIT(KEY_RESIDUAL) | KEY_BIT(KEY_OUT_DTYPE) |
                      KEY_BIT(KEY_PREACTIVATION)},
    .names = {"x", "weight", "residual", "out", "bias", "scale", [ROLE_GROUP_SCALE] = "scale",
              "zero"},
    .has_weight = true,
    .describe = describe_linear,
    .run = call_run,
};
