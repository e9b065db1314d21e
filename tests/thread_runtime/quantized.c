#include "quantized.h"

#include "cpu/quantize.h"
#include "numbers.h"
#include "streams.h"

enum { LAST = COPY_AXES - 1 };

static Line line_of(const Quantization *job, const CopySide *side, int64_t line,
                    int64_t lines_each) {
    if (!side->data) return (Line){0};
    char *start = side->data;
    for (int axis = LAST - 1; axis >= 0; axis--, lines_each = 1) {
        start += line % job->shape[axis] / lines_each * side->strides[axis];
        line /= job->shape[axis];
    }
    return (Line){start, side->strides[LAST], side->type, false};
}

static QuantizedLine quantized_line(const Quantization *job, int64_t line) {
    return (QuantizedLine){line_of(job, &job->values, line, 1),
                           line_of(job, &job->scales, line, job->format.lines),
                           line_of(job, &job->zeros, line, job->format.lines), job->format};
}

static int64_t count_lines(const Quantization *job) {
    return job->shape[0] * job->shape[1] * job->shape[2] * job->shape[3];
}

static void quantize_all(const void *argument) {
    const Quantization *job = argument;
    const int64_t count = job->shape[LAST];
    for (int64_t line = 0; line < count_lines(job); line++) {
        const QuantizedLine to = quantized_line(job, line);
        const Line from = line_of(job, &job->floats, line, 1);
        for (int64_t group = 0; group * job->format.depth < count && job->pass == PASS_BOTH;
             group++)
            memset(line_from(to.scales, group).data, 0, sizeof(float));
        if (job->pass != PASS_ROUND) raise_scales(&to, from, count);
        if (job->pass != PASS_MEASURE) quantize_line(&to, from, count);
    }
}

static void dequantize_all(const void *argument) {
    const Quantization *job = argument;
    for (int64_t line = 0; line < count_lines(job); line++) {
        const QuantizedLine from = quantized_line(job, line);
        dequantize_line(line_of(job, &job->floats, line, 1), &from, job->floats.type, 0,
                        job->shape[LAST]);
    }
}

DEFINE_JOB_LAUNCHER(launch_quantize, Quantization, quantize_all)

DEFINE_JOB_LAUNCHER(launch_dequantize, Quantization, dequantize_all)

float dequantized_at(const Launch *launch, Role operand, int64_t matrix, int64_t line, int64_t k) {
    const Groups *groups = &launch->groups;
    const ResultShape *shape = &launch->shape;
    const bool is_x = operand == ROLE_A;
    const Matrices *arrays[] = {is_x ? &launch->a : &launch->b,
                                is_x ? &groups->x_scales : &groups->scales,
                                is_x ? &(Matrices){0} : &groups->zeros};
    Line lines[3];
    for (int i = 0; i < 3; i++) {
        const int64_t own = i == 0 || is_x ? line : line / groups->format.lines;
        lines[i] =
            (Line){element(arrays[i], shape, matrix, is_x ? own : 0, is_x ? 0 : own),
                   is_x ? arrays[i]->column_stride : arrays[i]->row_stride, arrays[i]->type, false};
    }
    float unit[GROUP_UNIT];
    dequantize_line(dense_line(unit, TYPE_F32),
                    &(QuantizedLine){lines[0], lines[1], lines[2], groups->format}, TYPE_F32,
                    k - k % GROUP_UNIT, k % GROUP_UNIT + 1);
    return unit[k % GROUP_UNIT];
}
