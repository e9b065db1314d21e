// linear: a product with the weight's transpose, whose epilogue is the rest of the layer.
#include "python/activation.h"
#include "python/products/offsets.h"
#include "python/products/products.h"
#include "python/products/run.h"
#include "python/products/weights.h"

static Status import_arrays(Call *call, Weights *weights) {
    PyObject **given = call->arguments;
    TRY(call_import(call, ROLE_A, given[KEY_X]));
    TRY(weights_import(weights, call));
    if (is_given(given[KEY_BIAS])) TRY(call_import(call, ROLE_BIAS, given[KEY_BIAS]));
    if (is_given(given[KEY_RESIDUAL])) TRY(call_import(call, ROLE_C, given[KEY_RESIDUAL]));
    if (is_given(given[KEY_OFFSETS])) TRY(call_import(call, ROLE_OFFSETS, given[KEY_OFFSETS]));
    return call_import_out(call);
}

static Status check_shapes(const View *x, const View *weight, bool has_offsets) {
    if (weight->rank != 2 + has_offsets) {
        return fail(STATUS_VALUE_ERROR,
                    "weight is %s, but it must be (%sout_features, in_features)%s",
                    view_shape_text(weight).text, has_offsets ? "experts, " : "",
                    has_offsets         ? " where there are offsets"
                    : weight->rank == 3 ? "; a stack of experts needs offsets"
                                        : "");
    }
    if (has_offsets && x->rank != 2) {
        return fail(STATUS_VALUE_ERROR,
                    "x is %s, but it must be (rows, in_features) where there are offsets",
                    view_shape_text(x).text);
    }
    const int64_t features = x->rank > 0 ? x->shape[x->rank - 1] : -1;
    if (features == view_columns(weight)) return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "x is %s and weight is %s, but their last axes must match%s",
                view_shape_text(x).text, view_shape_text(weight).text,
                features != view_rows(weight) ? ""
                : has_offsets                 ? "; did you mean weight.mT?"
                                              : "; did you mean weight.T?");
}

static Status describe_operands(Call *call, Weights *weights) {
    Problem *p = &call->problem;
    const bool has_offsets = call->arrays[ROLE_OFFSETS];
    TRY(describe_array(call->a, "x", &p->a));
    TRY(weights_describe(weights, call));
    TRY(check_shapes(&p->a, &p->b, has_offsets));
    view_swap_axes(&p->b, row_axis(&p->b), column_axis(&p->b));
    if (has_offsets) TRY(call_describe_offsets(call, RAGGED_ROWS));
    TRY(call_describe_result(call, false));
    Type result = TYPE_NONE;
    TRY(call_parse_result_type(call, &result));
    TRY(arithmetic_for_linear(&p->arithmetic, p->a.type, weights_type(weights, p),
                              weights->are_quantized, result, &call->context.options));
    weights_complete(weights, call);
    return STATUS_OK;
}

// It may have one value for each output feature, or one in all; and either for each expert.
static bool spread_bias(View *view, const Problem *p) {
    while (view->rank > 1 && view->shape[0] == 1) view_remove_axis(view, 0);
    if (view->rank > 1 + problem_is_grouped(p)) return false;
    if (view->rank == 2) view_insert_axis(view, 1);
    return spread_over_rows(view, p);
}

static Status describe_addend(Call *call, Role role) {
    Problem *p = &call->problem;
    View *view = &p->views[role];
    const char *name = role_name(p, role);
    TRY(describe_array(call->arrays[role], name, view));
    if (type_is_complex(view->type))
        return fail(STATUS_TYPE_ERROR, "%s is %s, but it must be real", name,
                    type_name(view->type));
    if (role == ROLE_BIAS ? spread_bias(view, p) : view_broadcast(view, &p->d)) return STATUS_OK;
    TRY(describe_array(call->arrays[role], name, view));
    if (role == ROLE_C) {
        return fail(STATUS_VALUE_ERROR,
                    "residual is %s, which does not broadcast to the result, %s",
                    view_shape_text(view).text, view_shape_text(&p->d).text);
    }
    View wanted = {.rank = 2, .shape = {problem_experts(p), view_columns(&p->b)}};
    if (!problem_is_grouped(p)) view_remove_axis(&wanted, 0);
    return fail(STATUS_VALUE_ERROR, "bias is %s, but it must be %s: one for each row of the weight",
                view_shape_text(view).text, view_shape_text(&wanted).text);
}

static Status describe_linear(Call *call) {
    Problem *p = &call->problem;
    Epilogue *epilogue = &p->epilogue;
    Weights weights;
    TRY(import_arrays(call, &weights));
    TRY(parse_activation(call->arguments[KEY_ACTIVATION], &epilogue->activation));
    const bool is_linear = epilogue->activation == ACTIVATION_NONE && weights.count == 1;
    if (call_keeps_preactivation(call) &&
        (is_linear || call->out || is_device_array(call->arguments[KEY_X])))
        return fail(
            STATUS_VALUE_ERROR,
            "_preactivation needs an activation or a gate, no out, and no DeviceArray as x");
    TRY(describe_operands(call, &weights));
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
                      KEY_BIT(KEY_ACTIVATION) | KEY_BIT(KEY_GATE) | KEY_BIT(KEY_OFFSETS) |
                      KEY_BIT(KEY_RESIDUAL) | KEY_BIT(KEY_OUT_DTYPE) | KEY_BIT(KEY_PREACTIVATION)},
    .names = {"x", "weight", "residual", "out", "bias", "scale", [ROLE_GROUP_SCALE] = "scale",
              "zero", [ROLE_GATE_SCALE] = "scale", "zero", "gate", "offsets"},
    .has_weight = true,
    .describe = describe_linear,
    .run = call_run,
};
