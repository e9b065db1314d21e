// Plain loops in place of the kernels that algorithms add.
#include "algorithms.h"

#include <math.h>

#include "base/integers.h"
#include "base/minifloat.h"
#include "faults.h"
#include "host/convert.h"
#include "kernels.h"
#include "problem/formulas/complex.h"
#include "problem/formulas/components.h"
#include "streams.h"

typedef struct {
    void *address;
    int64_t bytes;
} Clearing;

static void clear_all(const void *argument) {
    const Clearing *job = argument;
    memset(job->address, 0, job->bytes);
}

Status clear(void *address, int64_t bytes, void *stream) {
    TRY(attempt(__func__));
    return enqueue(stream, clear_all, &(Clearing){address, bytes}, sizeof(Clearing));
}

// A line that runs along K.
static Line line_along_k(const Split *job, const CopySide *side, int64_t line) {
    const int k_axis = job->k_is_last ? COPY_AXES - 1 : COPY_AXES - 2;
    char *start = side->data;
    for (int axis = COPY_AXES - 1; axis >= 0; axis--) {
        if (axis == k_axis) continue;
        start += line % job->copy.shape[axis] * side->strides[axis];
        line /= job->copy.shape[axis];
    }
    return (Line){start, side->strides[k_axis], side->type, false};
}

static float float_at(Line line, int64_t k) {
    return *(const float *)(line.data + k * line.stride);
}

static uint64_t components_at(const Split *job, Line from, int64_t k, int64_t line) {
    if (job->copy.to.type == TYPE_I8) {
        uint64_t value = 0;
        from.data += k * from.stride;
        convert_line(dense_line(&value, TYPE_U64), from, from.type, 1);
        *job->flags |= digits_of_integer(value, job->components);
        return digits_of_integer(value, job->components);
    }
    const float x = float_at(from, k);
    *job->flags |= job->largest ? !isfinite(x) : !fits_three_bfloat16(x);
    if (!job->largest) return three_bfloat16(x);
    const float scaled = ldexpf(x, float16_shift(job->largest[line]));
    const uint32_t high = minifloat_encode(FLOAT16, scaled);
    return high << 16 | minifloat_encode(FLOAT16, scaled - minifloat_decode(FLOAT16, high));
}

static void split_all(const void *argument) {
    const Split *job = argument;
    const int64_t *shape = job->copy.shape, depth = shape[job->k_is_last ? 4 : 3];
    const int64_t lines = shape[0] * shape[1] * shape[2] * shape[job->k_is_last ? 3 : 4];
    const int size = type_size(job->copy.to.type);
    for (int64_t line = 0; line < lines; line++) {
        const Line from = line_along_k(job, &job->copy.from, line),
                   to = line_along_k(job, &job->copy.to, line);
        for (int64_t k = 0; k < depth && job->largest; k++)
            job->largest[line] = fmaxf(job->largest[line], fabsf(float_at(from, k)));
        for (int64_t k = 0; k < round_up(depth, job->block); k++) {
            uint64_t components = k < depth ? components_at(job, from, k, line) : 0;
            for (int component = 0; component < job->components;
                 component++, components >>= 8 * size) {
                const int64_t block =
                    k / job->block * (job->components - 1) +
                    (job->components_fall ? job->components - 1 - component : component);
                memcpy(to.data + (k + block * job->block) * to.stride, &components, size);
            }
        }
    }
}

Status launch_split(const Split *split, void *stream) {
    TRY(attempt(__func__));
    return enqueue(stream, split_all, split, sizeof *split);
}

double joined_components(Line line, int64_t k, int64_t block, const float *largest) {
    const int components = FLOAT_COMPONENTS(line.type);
    double parts[3] = {0};
    line.data += (k + k / block * (components - 1) * block) * line.stride;
    line.stride *= block;
    convert_line(dense_line(parts, TYPE_F64), line, line.type, components);
    return ldexp(parts[0] + parts[1] + parts[2], largest ? -float16_shift(*largest) : 0);
}

#define TIMES(x, y) ((x) * (y))
DEFINE_COMBINATION(combine, double, TIMES)

static void combine_one(const Combine *job, int64_t matrix, int64_t row, int64_t column) {
    const ResultShape *shape = &job->shape;
    const int64_t of_a = job->to_imaginary[ROLE_A], of_b = job->to_imaginary[ROLE_B];
    const int64_t offsets[] = {0, of_b, of_a, of_a && of_b ? of_a + of_b : 0};
    char *first = element(&job->products, shape, matrix, row, column),
         *addend = element(&job->c, shape, matrix, row, column);
    double products[4] = {0}, c[2], result[2];
    for (int i = 0; i < 4; i++) {
        if (i > 0 && offsets[i] == 0) continue;
        convert_line(dense_line(&products[i], TYPE_F64),
                     dense_line(first + offsets[i], job->products.type), TYPE_F64, 1);
    }
    if (addend)
        convert_line(dense_line(c, TYPE_C128), dense_line(addend, job->c.type), TYPE_C128, 1);
    combine(result, products, job->alpha, job->beta, addend ? c : NULL);
    convert_line(dense_line(element(&job->d, shape, matrix, row, column), job->d.type),
                 dense_line(result, TYPE_C128), job->d.type, 1);
}

static void combine_all(const void *argument) {
    const Combine *job = argument;
    const ResultShape *shape = &job->shape;
    for (int64_t row = 0; row < count_matrices(shape) * shape->m; row++) {
        for (int64_t column = 0; column < shape->n; column++)
            combine_one(job, row / shape->m, row % shape->m, column);
    }
}

Status launch_combine(const Combine *combine, void *stream) {
    TRY(attempt(__func__));
    return enqueue(stream, combine_all, combine, sizeof *combine);
}
