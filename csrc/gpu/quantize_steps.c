// Launches the steps that quantize and dequantize.
#include "gpu/steps.h"

// The leading axes, which do not fit in a launch.
static int looped_axes(const View *view) { return (int)max(view->rank - COPY_AXES, 0); }

static CopySide side_of(const View *view, int64_t loop_index) {
    if (!view) return (CopySide){0};
    CopySide side = {view_address(view, looped_axes(view), loop_index), .type = view->type};
    for (int axis = looped_axes(view); axis < view->rank; axis++)
        side.strides[axis + COPY_AXES - view->rank] = view->strides[axis];
    return side;
}

static Quantization describe(const QuantizedView *array, const View *floats, int64_t loop_index) {
    Quantization job = {.floats = side_of(floats, loop_index),
                        .values = side_of(array->values, loop_index),
                        .scales = side_of(array->scales, loop_index),
                        .zeros = side_of(array->zeros, loop_index),
                        .format = array->format};
    for (int at = 0; at < COPY_AXES; at++) {
        const int axis = floats->rank - COPY_AXES + at;
        job.shape[at] = axis < 0 ? 1 : floats->shape[axis];
    }
    return job;
}

static bool takes_one_pass(const QuantizedView *to, const View *from) {
    const Type type = from->type;
    return to->format.type == TYPE_E4M3 && to->format.lines == 1 &&
           to->format.depth == FLOAT8_BLOCK && view_count(from, row_axis(from)) == 1 &&
           from->strides[column_axis(from)] == type_size(type) &&
           (type == TYPE_F16 || type == TYPE_BF16 || type == TYPE_F32);
}

static Status launch_pass(const GpuScope *scope, const Move *move, QuantizingPass pass) {
    const QuantizedView to = move_quantized(move, &move->to);
    for (int64_t index = 0; index < view_count(&move->from, looped_axes(&move->from)); index++) {
        Quantization job = describe(&to, &move->from, index);
        job.pass = pass;
        TRY(runtime.launch_quantize(&job, scope->stream.handle));
    }
    return STATUS_OK;
}

Status quantize_on_gpu(const GpuScope *scope, const Step *step) {
    const Move *move = &step->move;
    const QuantizedView to = move_quantized(move, &move->to);
    if (!to.scales) return launch_pass(scope, move, PASS_ROUND);
    if (takes_one_pass(&to, &move->from)) return launch_pass(scope, move, PASS_BOTH);
    TRY(runtime.clear(to.scales->data, view_span(to.scales), scope->stream.handle));
    TRY(launch_pass(scope, move, PASS_MEASURE));
    return launch_pass(scope, move, PASS_ROUND);
}

Status dequantize_on_gpu(const GpuScope *scope, const Step *step) {
    const Move *move = &step->move;
    const QuantizedView from = move_quantized(move, &move->from);
    for (int64_t index = 0; index < view_count(&move->to, looped_axes(&move->to)); index++) {
        const Quantization job = describe(&from, &move->to, index);
        TRY(runtime.launch_dequantize(&job, scope->stream.handle));
    }
    return STATUS_OK;
}
