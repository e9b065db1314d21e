#include "layers.h"

#include <stdlib.h>

#include "base/integers.h"
#include "cpu/epilogue/activate.h"
#include "numbers.h"
#include "streams.h"

static int64_t end_of_expert(const Offsets *offsets, int64_t expert) {
    if (expert + offsets->first_expert < 0) return 0;
    const char *at = offsets->data + (expert + offsets->first_expert) * offsets->stride;
    const int64_t end = offsets->type == TYPE_I32 ? *(const int32_t *)at : *(const int64_t *)at;
    return min(max(end, offsets->first_row) - offsets->first_row, offsets->length);
}

static void move_to(Matrices *x, int64_t expert, int64_t row, int64_t column) {
    if (!x->data) return;
    x->data +=
        expert * x->batch_strides[EXPERT_AXIS] + row * x->row_stride + column * x->column_stride;
}

static void move_epilogue(DeviceEpilogue *epilogue, int64_t expert, int64_t row) {
    move_to(&epilogue->c, expert, row, 0);
    move_to(&epilogue->d, expert, row, 0);
    for (int i = 0; i < EPILOGUE_VECTOR_COUNT; i++) move_to(&epilogue->inputs[i], expert, row, 0);
}

Launch launch_of_expert(const Launch *launch, int64_t expert) {
    Launch own = *launch;
    const int64_t begin = end_of_expert(&launch->offsets, expert - 1),
                  length = max(end_of_expert(&launch->offsets, expert) - begin, 0);
    const bool is_of_k = launch->offsets.axis == RAGGED_K;
    const int64_t row = is_of_k ? 0 : begin, k = is_of_k ? begin : 0;
    *(is_of_k ? &own.k : &own.shape.m) = length;
    own.shape.batch[EXPERT_AXIS] = 1;
    move_epilogue(&own.epilogue, expert, row);
    Matrices *const of_a[] = {&own.a, &own.largest[ROLE_A], &own.groups.x_scales};
    Matrices *const of_b[] = {&own.b, &own.gate, &own.largest[ROLE_B], &own.groups.scales,
                              &own.groups.zeros};
    for (size_t i = 0; i < sizeof of_a / sizeof(void *); i++) move_to(of_a[i], expert, row, k);
    for (size_t i = 0; i < sizeof of_b / sizeof(void *); i++) move_to(of_b[i], expert, k, 0);
    return own;
}

Finish finish_of_expert(const Finish *finish, int64_t expert) {
    Finish own = *finish;
    const int64_t begin = end_of_expert(&finish->offsets, expert - 1);
    own.shape.m = max(end_of_expert(&finish->offsets, expert) - begin, 0);
    move_epilogue(&own.epilogue, expert, begin);
    move_to(&own.sums, expert, begin, 0);
    move_to(&own.gate_sums, expert, begin, 0);
    return own;
}

void clear_spare_rows(const Offsets *offsets, const DeviceEpilogue *epilogue, int64_t columns) {
    if (offsets->axis != RAGGED_ROWS) return;
    const Matrices *d = &epilogue->d;
    for (int64_t row = end_of_expert(offsets, offsets->experts - 1); row < offsets->length; row++) {
        for (int64_t column = 0; column < columns; column++) {
            char *at = d->data + row * d->row_stride + column * d->column_stride;
            memset(at, 0, type_size(d->type));
            for (int i = 0; i < PREACTIVATIONS; i++)
                memset(at + epilogue->to_preactivation[i], 0, type_size(d->type));
        }
    }
}

Matrices redirect_to_gate(Launch *launch) {
    const ResultShape *shape = &launch->shape;
    Matrices sums = {.column_stride = sizeof(float), .type = TYPE_F32};
    int64_t bytes = shape->m * (sums.row_stride = shape->n * sums.column_stride);
    for (int axis = KERNEL_BATCH_AXES - 1; axis >= 0; axis--) {
        sums.batch_strides[axis] = bytes;
        bytes *= shape->batch[axis];
    }
    sums.data = malloc(bytes + 1);
    const Matrices x_scale = VECTOR_INPUT(launch->epilogue, ROLE_X_SCALE);
    launch->b = launch->gate;
    launch->epilogue = (DeviceEpilogue){sums, TYPE_F32, .alpha = SCALAR_ONE,
                                        .vectors = launch->epilogue.vectors & ~ROLE_BIT(ROLE_BIAS)};
    VECTOR_INPUT(launch->epilogue, ROLE_X_SCALE) = x_scale;
    return sums;
}

// By central differences.
static void take_gate_gradients(const void *argument) {
    const double STEP = 1e-6;
    const GateGradients *job = argument;
    const int64_t size = type_size(job->type), half = job->count * size;
    for (int64_t at = 0; at < half; at += size) {
        double grad = 0, both[2];
        convert_line(dense_line(&grad, TYPE_F64),
                     (Line){(char *)job->of_result + at, size, job->type, false}, TYPE_F64, 1);
        convert_line(dense_line(both, TYPE_F64),
                     (Line){(char *)job->preactivations + at, half, job->type, false}, TYPE_F64, 2);
        double around[] = {both[OF_GATE] - STEP, both[OF_GATE], both[OF_GATE] + STEP};
        activate_doubles(job->activation, around, 3);
        both[OF_GATE] = grad * both[OF_WEIGHT] * (around[2] - around[0]) / (2 * STEP);
        both[OF_WEIGHT] = grad * around[1];
        convert_line((Line){job->of_preactivations + at, half, job->type, false},
                     dense_line(both, TYPE_F64), job->type, 2);
    }
}

DEFINE_JOB_LAUNCHER(launch_gate_gradients, GateGradients, take_gate_gradients)
