// Plain loops in place of the kernels that algorithms add.
#include "algorithms.h"

#include <math.h>

#include "base/integers.h"
#include "base/minifloat.h"
#include "faults.h"
#include "host/convert.h"
#include "numbers.h"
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

// Lines are counted through all matrices.
static int64_t lines_in_matrix(const Split *job) { return job->copy.shape[job->k_is_last ? 3 : 4]; }

static char *matrix_of(const Split *job, const CopySide *side, int64_t line) {
    char *start = side->data;
    line /= lines_in_matrix(job);
    for (int axis = COPY_AXES - 3; axis >= 0; axis--) {
        start += line % job->copy.shape[axis] * side->strides[axis];
        line /= job->copy.shape[axis];
    }
    return start;
}

static Line line_along_k(const Split *job, const CopySide *side, int64_t line) {
    return (Line){matrix_of(job, side, line) +
                      line % lines_in_matrix(job) * side->strides[job->k_is_last ? 3 : 4],
                  side->strides[job->k_is_last ? 4 : 3], side->type, false};
}

static float float_at(const Split *job, int64_t k, int64_t line) {
    const CopySide *from = &job->copy.from;
    return real_form_at(job->form, matrix_of(job, from, line), line % lines_in_matrix(job),
                        from->strides[job->k_is_last ? 3 : 4], k,
                        from->strides[job->k_is_last ? 4 : 3]);
}

static uint64_t components_at(const Split *job, int64_t k, int64_t line) {
    if (job->copy.to.type == TYPE_I8) {
        uint64_t value = 0;
        Line from = line_along_k(job, &job->copy.from, line);
        from.data += k * from.stride;
        convert_line(dense_line(&value, TYPE_U64), from, from.type, 1);
        *job->flags |= digits_of_integer(value, job->components);
        return digits_of_integer(value, job->components);
    }
    const float x = float_at(job, k, line);
    *job->flags |= operand_flags_of(x) & (job->largest ? FOUND_NOT_FINITE : UINT64_MAX);
    if (!job->largest) return three_bfloat16(job->shifts ? ldexpf(x, TINY_SHIFT) : x);
    const float scaled = ldexpf(x, float16_shift(job->largest[line]));
    const uint32_t high = minifloat_encode(FLOAT16, scaled);
    return high << 16 | minifloat_encode(FLOAT16, scaled - minifloat_decode(FLOAT16, high));
}

static void split_all(const void *argument) {
    const Split *job = argument;
    const int64_t *shape = job->copy.shape, depth = shape[job->k_is_last ? 4 : 3];
    const int64_t lines = shape[0] * shape[1] * shape[2] * shape[job->k_is_last ? 3 : 4];
    const int size = type_size(job->copy.to.type);
    if (!guard_holds(&job->copy.predicate.guard) || (job->shifts && !bfloat16_shift(*job->flags)))
        return;
    for (int64_t line = 0; line < lines; line++) {
        const Line to = line_along_k(job, &job->copy.to, line);
        for (int64_t k = 0; k < depth && job->largest; k++)
            job->largest[line] = fmaxf(job->largest[line], fabsf(float_at(job, k, line)));
        for (int64_t k = 0; k < round_up(depth, job->block); k++) {
            uint64_t components = k < depth ? components_at(job, k, line) : 0;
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

DEFINE_JOB_LAUNCHER(launch_split, Split, split_all)

double joined_components(Line line, int64_t k, int64_t block, const float *largest,
                         uint64_t flags) {
    const int components = FLOAT_COMPONENTS(line.type);
    double parts[3] = {0};
    line.data += (k + k / block * (components - 1) * block) * line.stride;
    line.stride *= block;
    convert_line(dense_line(parts, TYPE_F64), line, line.type, components);
    return ldexp(parts[0] + parts[1] + parts[2],
                 largest ? -float16_shift(*largest) : -bfloat16_shift(flags));
}

static void mirror_all(const void *argument) {
    const Mirror *job = argument;
    const ResultShape *shape = &job->shape;
    if (!guard_holds(&job->guard)) return;
    for (int64_t index = 0; index < count_matrices(shape) * shape->slices * shape->m; index++) {
        const int64_t row = index % shape->m, matrix = index / shape->m / shape->slices;
        const int64_t offset = index / shape->m % shape->slices * shape->slice_stride;
        for (int64_t column = 0; column < row; column++) {
            memcpy(element(&job->d, shape, matrix, column, row) + offset,
                   element(&job->d, shape, matrix, row, column) + offset, type_size(job->d.type));
        }
    }
}

DEFINE_JOB_LAUNCHER(launch_mirror, Mirror, mirror_all)
