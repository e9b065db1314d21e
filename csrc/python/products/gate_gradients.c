#include "python/products/gate_gradients.h"

#include "plan/operands.h"
#include "python/activation.h"
#include "python/arrays/operand.h"
#include "python/arrays/operation.h"

static bool is_dense_like(const View *view, const View *model, int64_t copies) {
    View dense = *view;
    view_lay_out(&dense);
    return view->device == model->device && view->type == model->type &&
           view_size(view) == copies * view_size(model) && views_coincide(view, &dense);
}

// Takes the result's gradient as a, and the preactivations as b.
static Status gate_gradients(const char *function, Arguments arguments, const Options *options,
                             PyObject **result) {
    PyObject *const arrays[MOST_ARRAYS] = {arguments[KEY_OUT], arguments[KEY_A], arguments[KEY_B]};
    GatePass pass;
    const View *model = &pass.of_result;
    TRY(parse_activation(arguments[KEY_ACTIVATION], &pass.activation));
    TRY(describe_output(arrays[0], "out", &pass.of_preactivations));
    TRY(describe_array(arrays[1], "a", &pass.of_result));
    TRY(describe_array(arrays[2], "b", &pass.preactivations));
    if (model->device == HOST || !is_fusable(model->type, TYPE_F32) ||
        !is_dense_like(model, model, 1) || !is_dense_like(&pass.preactivations, model, 2) ||
        !is_dense_like(&pass.of_preactivations, model, 2))
        return fail(STATUS_VALUE_ERROR, "the arrays must be dense floats of one type, on one GPU");
    Plan plan;
    plan_begin(&plan, model->device);
    if (view_size(model) > 0) plan_add(&plan, STEP_GATE_GRADIENTS, plan.device)->gate_pass = pass;
    return run_and_clear(function, &plan, options, arrays, result);
}

PyObject *py_gate_gradients(FASTCALL_PARAMETERS) {
    static const Signature SIGNATURE = {
        {KEY_OUT, KEY_A, KEY_B}, 3, 3, OPTION_KEYS | KEY_BIT(KEY_ACTIVATION)};
    return perform(gate_gradients, &SIGNATURE, values, count, names);
}
