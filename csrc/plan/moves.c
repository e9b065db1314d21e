#include "plan/moves.h"

Step *plan_add_move(Plan *plan, StepKind kind, const char *subject, const View *to,
                    const View *from) {
    if (to->device != from->device) kind = to->device == HOST ? STEP_DOWNLOAD : STEP_UPLOAD;
    Step *step = plan_add(plan, kind, to->device == HOST ? from->device : to->device);
    Move *move = &step->move;
    step_set_view(step, &move->to, to);
    step_set_view(step, &move->from, from);
    move->subject = subject;
    move->reads_input = strcmp(subject, "out") != 0;
    move->is_padded = false;
    return step;
}

View plan_add_staging_copy(Plan *plan, const char *subject, const View *from, int device,
                           Type type) {
    View compact = *from;
    view_collapse(&compact);
    View staged = compact;
    staged.type = type;
    plan_reserve(plan, &staged, device, view_lay_out_like(&staged, from));
    plan_add_move(plan, STEP_COPY, subject, &staged, &compact);
    view_broadcast(&staged, from);
    return staged;
}

// A transfer moves whole ranges, and host threads are slow at transposing. So the device's side of
// one must be dense, and should be in the host side's order.
static bool can_transfer(const View *on_device, const View *on_host) {
    View in_host_order = *on_device;
    view_lay_out_like(&in_host_order, on_host);
    return views_coincide(&in_host_order, on_device);
}

void plan_add_copy(Plan *plan, const char *subject, const View *to, const View *from) {
    View source = *from;
    if (to->device == from->device) {
        if (views_overlap(to, from)) {
            source = plan_add_staging_copy(plan, subject, from, from->device, from->type);
        }
    } else if (from->device == HOST) {
        if (view_is_broadcast(from) || !can_transfer(to, from)) {
            source = plan_add_staging_copy(plan, subject, from, to->device, to->type);
        }
    } else if (!can_transfer(from, to)) {
        plan_reserve(plan, &source, from->device, view_lay_out_like(&source, to));
        plan_add_move(plan, STEP_COPY, subject, &source, from);
    }
    plan_add_move(plan, STEP_COPY, subject, to, &source);
}

static void set_groups(Step *step, const QuantizedView *array) {
    Move *move = &step->move;
    move->format = array->format;
    move->has_scales = array->scales;
    move->has_zeros = array->zeros;
    if (array->scales) step_set_view(step, &move->scales, array->scales);
    if (array->zeros) step_set_view(step, &move->zeros, array->zeros);
}

void plan_add_quantize(Plan *plan, const char *subject, const QuantizedView *to, const View *from) {
    set_groups(plan_add_move(plan, STEP_QUANTIZE, subject, to->values, from), to);
}

void plan_add_dequantize(Plan *plan, const char *subject, const View *to,
                         const QuantizedView *from) {
    set_groups(plan_add_move(plan, STEP_DEQUANTIZE, subject, to, from->values), from);
}

void plan_begin_copy(Plan *plan, const View *to, const View *from) {
    plan_begin(plan, to->device == HOST ? from->device : to->device);
    if (view_size(to) > 0) plan_add_copy(plan, "x", to, from);
}
