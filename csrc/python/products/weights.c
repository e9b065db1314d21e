#include "python/products/weights.h"

// Of each weight's parts.
static const Role ROLES[2][QUANTIZED_ARRAYS] = {{ROLE_B, ROLE_GROUP_SCALE, ROLE_GROUP_ZERO},
                                                {ROLE_GATE, ROLE_GATE_SCALE, ROLE_GATE_ZERO}};

// The call's arrays keep the parts alive.
static Status import_parts(Call *call, PyObject *tuple, const Role roles[], QuantizedParts *parts) {
    TRY(quantized_parse(parts, tuple));
    for (int part = 0; part < QUANTIZED_ARRAYS; part++) {
        if (!parts->arrays[part]) continue;
        TRY(call_import(call, roles[part], parts->arrays[part]));
        parts->arrays[part] = call->arrays[roles[part]];
    }
    return STATUS_OK;
}

static bool is_quantized(PyObject *weight) {
    return PyObject_TypeCheck(weight, (PyTypeObject *)hooks.Quantized);
}

Status weights_import(Weights *weights, Call *call) {
    PyObject *const given[] = {call->arguments[KEY_WEIGHT], call->arguments[KEY_GATE]};
    weights->count = 1 + is_given(given[1]);
    weights->are_quantized = is_quantized(given[0]);
    for (int i = 0; i < weights->count; i++) {
        if (is_quantized(given[i]) != weights->are_quantized)
            return fail(STATUS_TYPE_ERROR, "only one of weight and gate is a Quantized");
        if (!weights->are_quantized) {
            TRY(call_import(call, ROLES[i][PART_VALUES], given[i]));
            continue;
        }
        PyObject *tuple = PyObject_GetAttrString(given[i], "_parts");
        const Status status =
            tuple ? import_parts(call, tuple, ROLES[i], &weights->parts[i]) : STATUS_RAISED;
        Py_XDECREF(tuple);
        TRY(status);
    }
    return STATUS_OK;
}

static Status check_gate(const Weights *weights, const Problem *p) {
    const View *weight = &p->b, *gate = &p->views[ROLE_GATE];
    if (gate->rank != weight->rank ||
        memcmp(gate->shape, weight->shape, gate->rank * sizeof *gate->shape) != 0) {
        return fail(STATUS_VALUE_ERROR, "gate is %s, but it must have the shape of weight, %s",
                    view_shape_text(gate).text, view_shape_text(weight).text);
    }
    const Format *of_weight = &weights->parts[0].format, *of_gate = &weights->parts[1].format;
    const Type type = weights->are_quantized ? of_gate->type : gate->type;
    if (type != weights_type(weights, p)) {
        return fail(STATUS_TYPE_ERROR, "gate is %s, but it must have the type of weight, %s",
                    type_name(type), type_name(weights_type(weights, p)));
    }
    if (!weights->are_quantized ||
        (of_gate->lines == of_weight->lines && of_gate->depth == of_weight->depth))
        return STATUS_OK;
    return fail(STATUS_VALUE_ERROR, "gate must have the group_size of weight");
}

Status weights_describe(Weights *weights, Call *call) {
    Problem *p = &call->problem;
    for (int i = 0; i < weights->count; i++) {
        const Role role = ROLES[i][PART_VALUES];
        View *view = &p->views[role];
        if (weights->are_quantized) TRY(quantized_describe(&weights->parts[i]));
        TRY(describe_array(call->arrays[role], role_name(p, role), view));
        if (weights->are_quantized && view->rank > 0)
            view->shape[view->rank - 1] = weights->parts[i].columns;
    }
    return weights->count > 1 ? check_gate(weights, p) : STATUS_OK;
}

bool spread_over_rows(View *view, const Problem *p) {
    View rows;
    view_copy(&rows, &p->d);
    if (problem_is_grouped(p)) {
        view_insert_axis(&rows, 0);
        rows.shape[0] = problem_experts(p);
    }
    return view_broadcast(view, &rows);
}

static bool has_scale_for_each_output(const QuantizedParts *parts) {
    return parts->format.type != TYPE_I4 && !parts->arrays[PART_ZERO] && parts->format.lines == 1 &&
           view_columns(&parts->views[PART_SCALE]) == 1 && !parts->is_huge;
}

static void give_scale_to_epilogue(Call *call, Type values) {
    Problem *p = &call->problem;
    View *scale = &p->views[ROLE_WEIGHT_SCALE];
    view_copy(scale, &p->views[ROLE_GROUP_SCALE]);
    if (scale->rank > p->d.rank + problem_is_grouped(p)) view_remove_axis(scale, 0);
    spread_over_rows(scale, p);
    p->epilogue.vectors |= ROLE_BIT(ROLE_WEIGHT_SCALE);
    p->groups = 0;
    call->arrays[ROLE_WEIGHT_SCALE] = call->arrays[ROLE_GROUP_SCALE];
    call->arrays[ROLE_GROUP_SCALE] = NULL;
    if (type_size(p->arithmetic.a) > 1) p->format = (Format){values, 1, IMPOSSIBLE_SIZE};
}

static void complete_quantized(const Weights *weights, Call *call) {
    Problem *p = &call->problem;
    const Options *options = &call->context.options;
    bool scales_outputs = true, is_huge = false;
    for (int i = 0; i < weights->count; i++) {
        const QuantizedParts *parts = &weights->parts[i];
        for (int part = PART_SCALE; part < QUANTIZED_ARRAYS; part++) {
            const Role role = ROLES[i][part];
            if (parts->columns == 0) Py_CLEAR(call->arrays[role]); // nothing of it is read
            if (!call->arrays[role]) continue;
            view_copy_transposed(&p->views[role], &parts->views[part]);
            *(i == 0 ? &p->groups : &p->epilogue.gate) |= ROLE_BIT(role);
        }
        if (parts->columns == 0) continue;
        view_copy_transposed(&p->views[ROLES[i][PART_VALUES]], &parts->views[PART_VALUES]);
        scales_outputs &= has_scale_for_each_output(parts);
        is_huge |= parts->is_huge;
    }
    if (!p->groups) return;
    if (scales_outputs) {
        give_scale_to_epilogue(call, weights->parts[0].format.type);
        return;
    }
    p->format = weights->parts[0].format;
    p->quantizes_x = type_size(p->arithmetic.a) == 1;
    arithmetic_dequantize(&p->arithmetic, options);
    const bool would_scale_x = type_size(p->a.type) > 2 && options->precision == TYPE_NONE;
    if (is_huge && would_scale_x) p->arithmetic.a = p->arithmetic.b;
}

void weights_complete(const Weights *weights, Call *call) {
    Problem *p = &call->problem;
    if (weights->count > 1) {
        View *gate = &p->views[ROLE_GATE];
        view_swap_axes(gate, row_axis(gate), column_axis(gate));
        p->epilogue.gate = ROLE_BIT(ROLE_GATE);
    }
    if (weights->are_quantized) complete_quantized(weights, call);
}
