#include "residues.h"

#include "base/integers.h"
#include "finish.h"
#include "numbers.h"
#include "problem/formulas/proof.h"
#include "streams.h"

// Zeros follow the line's end.
static void read_parts(double parts[2], const LinePass *job, int64_t line, int64_t k) {
    const ResultShape *shape = &job->shape;
    const Type type = job->values.type;
    parts[0] = parts[1] = 0;
    if (k >= shape->n) return;
    char *from = element(&job->values, shape, line / shape->m, line % shape->m, k);
    convert_line(dense_line(parts, TYPE_F64), dense_line(from, type_part(type)), type_part(type),
                 1 + type_is_complex(type));
}

static char *row_of(const Matrices *x, const ResultShape *shape, int64_t line) {
    return element(x, shape, line / shape->m, line % shape->m, 0);
}

static void measure(const void *argument) {
    const LinePass *job = argument;
    double z[2];
    for (int64_t line = 0; line < count_matrices(&job->shape) * job->shape.m; line++) {
        LineSums sums = {0};
        for (int64_t k = 0; k < job->shape.n; k++) {
            read_parts(z, job, line, k);
            sums.squares += z[0] * z[0] + z[1] * z[1];
            sums.magnitudes += fabs(z[0]) + fabs(z[1]);
            sums.nonzeros += z[0] != 0 || z[1] != 0;
        }
        const LineScale scale =
            scale_of_line(sums, job->shape.n, job->values.type, job->basis->largest_square);
        *(LineScale *)row_of(&job->scales, &job->shape, line) = scale;
        char *bytes = row_of(&job->bytes, &job->shape, line);
        for (int64_t i = 0; i < job->bytes.row_stride; i++) {
            read_parts(z, job, line,
                       i + i / RESIDUE_STEP * RESIDUE_STEP * (job->sample_stride - 1));
            const double size =
                scale.unit > 0 ? ldexp(hypot(z[0], z[1]), scale.shift) / scale.unit : 0;
            bytes[i] = (char)byte_of_magnitude((float)size);
        }
    }
}

static void reduce(const void *argument) {
    const LinePass *job = argument;
    const Type type = job->values.type;
    const int words = type_size(type_part(type)) / 4;
    if (!guard_holds(&job->guard)) return;
    for (int64_t line = 0; line < count_matrices(&job->shape) * job->shape.m; line++) {
        const LineScale scale = *(const LineScale *)row_of(&job->scales, &job->shape, line);
        char *bytes = row_of(&job->bytes, &job->shape, line);
        for (int64_t k = 0; k < job->bytes.row_stride; k++) {
            double z[2];
            read_parts(z, job, line, k);
            uint64_t bits[2];
            for (int part = 0; part < 2; part++) {
                const int64_t integer = scale.unit > 0 ? llrint(ldexp(z[part], scale.shift)) : 0;
                bits[part] = (uint64_t)integer ^ UINT64_C(1) << (32 * words - 1);
            }
            for (int plane = 0; plane < RESIDUE_PLANES(type); plane++) {
                const Reducer *reducer = &job->basis->reducers[plane];
                uint32_t sum = reducer->start;
                for (int i = 0; i < 2 * words; i++)
                    sum = add_byte_products(sum, (uint32_t)(bits[i % 2] >> i / 2 * 32),
                                            reducer->powers[i % 2][i / 2]);
                bytes[plane * job->shape.m * job->bytes.row_stride + k] =
                    (char)residue_of(reducer, sum);
            }
        }
    }
}

bool is_wanted(const Launch *launch, int64_t matrix, int64_t row, int64_t column) {
    const Guard *guard = &launch->predicate.guard;
    return !guard_filters(guard) ||
           *element(&launch->verdicts.bytes, &launch->shape, matrix, row / PROOF_TILE,
                    column / PROOF_TILE) == (guard->tiles == PROVEN_TILES);
}

// It reads what the loops above have written, and would take most of a sanitized run's time.
__attribute__((no_sanitize("address", "thread", "undefined"))) static int32_t
dot(const int8_t *a, const int8_t *b, int64_t depth) {
    int32_t sum = 0;
    for (int64_t k = 0; k < depth; k++) sum += a[k] * b[k];
    return sum;
}

static void multiply_planes(const void *argument) {
    const Launch *at = argument;
    const ResultShape *shape = &at->shape;
    if (!predicate_holds(&at->predicate)) return;
    for (int64_t line = 0; line < count_matrices(shape) * shape->m; line++) {
        const int64_t matrix = line / shape->m, row = line % shape->m;
        const int plane = (int)(matrix % shape->batch[KERNEL_BATCH_AXES - 1]);
        const Reducer reducer = reducer_for(modulus_of(at->verdicts.is_complex, plane), 0, 1);
        const int8_t *a = (const int8_t *)row_of(&at->a, shape, line);
        const int8_t *b = (const int8_t *)element(&at->b, shape, matrix, 0, 0);
        char *d = row_of(&at->epilogue.d, shape, line);
        for (int64_t column = 0; column < (at->is_triangular ? row + 1 : shape->n); column++) {
            if (!is_wanted(at, matrix, row, column)) continue;
            const int32_t sum = dot(a, b + column * at->b.column_stride, at->k);
            d[place_of_column(column)] = (char)residue_of_int32(&reducer, sum);
        }
    }
}

static LineScale scale_of(const ProductPass *job, Role operand, int64_t matrix, int64_t line) {
    return *(const LineScale *)element(&job->scales[operand], &job->shape, matrix, line, 0);
}

static bool is_tile_proven(const ProductPass *job, int64_t matrix, int64_t top, int64_t left) {
    const ResultShape *shape = &job->shape;
    for (int64_t row = top; row < min(top + PROOF_TILE, shape->m); row++) {
        const int64_t end = min(left + PROOF_TILE, job->is_triangular ? row + 1 : shape->n);
        for (int64_t column = left; column < end; column++) {
            const char *from = element(&job->product, shape, matrix, row, column);
            float bytes = 0;
            for (int64_t slice = 0; slice < shape->slices; slice++, from += shape->slice_stride)
                bytes += float_from_bits((uint32_t)*(const uint16_t *)from << 16);
            if (!is_proven(scale_of(job, ROLE_A, matrix, row),
                           scale_of(job, ROLE_B, matrix, column), bytes))
                return false;
        }
    }
    return true;
}

static void prove(const void *argument) {
    const ProductPass *job = argument;
    const ResultShape *shape = &job->shape;
    const int64_t down = ceil_div(shape->m, PROOF_TILE), across = ceil_div(shape->n, PROOF_TILE);
    for (int64_t tile = 0; tile < count_matrices(shape) * down * across; tile++) {
        const int64_t matrix = tile / across / down, i = tile / across % down, j = tile % across;
        const bool mirrors = job->is_triangular && j > i;
        const bool holds = is_tile_proven(job, matrix, (mirrors ? j : i) * PROOF_TILE,
                                          (mirrors ? i : j) * PROOF_TILE);
        *element(&job->verdicts, shape, matrix, i, j) = (char)holds;
        *job->proven_count += holds;
    }
}

// In units of the scaled lines. `from` is the element's byte in the first plane.
static double join_part(const ProductPass *job, const char *from, int part) {
    const ResultShape *shape = &job->shape;
    const int count = RESIDUE_LIMBS(job->type);
    int32_t limbs[MOST_LIMBS] = {0};
    for (int plane = 0; plane < RESIDUE_PLANES(job->type); plane++) {
        int32_t residue = 0;
        for (int64_t slice = 0; slice < shape->slices; slice++)
            residue += (int8_t)from[slice * shape->slice_stride];
        residue %= (int32_t)job->basis->reducers[plane].modulus;
        for (int limb = 0; limb < count; limb++)
            limbs[limb] +=
                residue * (int16_t)(job->basis->weights[part][limb][plane / 2] >> plane % 2 * 16);
        from += shape->m * job->product.row_stride;
    }
    reduce_limbs(job->basis, limbs, count);
    return count == MOST_LIMBS ? float64_of_limbs(limbs) : (float)value_of_limbs(limbs, count);
}

static void join(const void *argument) {
    const ProductPass *job = argument;
    const ResultShape *shape = &job->shape;
    const bool is_complex = type_is_complex(job->type);
    if (!guard_holds(&job->guard)) return;
    for (int64_t line = 0; line < count_matrices(shape) * shape->m; line++) {
        const int64_t matrix = line / shape->m, row = line % shape->m;
        for (int64_t column = 0; column < (job->is_triangular ? row + 1 : shape->n); column++) {
            if (!*element(&job->verdicts, shape, matrix, row / PROOF_TILE, column / PROOF_TILE))
                continue;
            const char *from = element(&job->product, shape, matrix, row, place_of_column(column));
            const int shift = scale_of(job, ROLE_A, matrix, row).shift +
                              scale_of(job, ROLE_B, matrix, column).shift;
            double sum[2];
            for (int part = 0; part <= is_complex; part++)
                sum[part] = ldexp(join_part(job, from, part), -shift);
            finish_line(&job->epilogue, shape, matrix, row, column, 0,
                        dense_line(sum, is_complex ? TYPE_C128 : TYPE_F64), 1);
        }
    }
}

DEFINE_JOB_LAUNCHER(launch_measure, LinePass, measure)
DEFINE_JOB_LAUNCHER(launch_reduce, LinePass, reduce)
DEFINE_JOB_LAUNCHER(launch_WMMA_RESIDUES, Launch, multiply_planes)
DEFINE_JOB_LAUNCHER(launch_prove, ProductPass, prove)
DEFINE_JOB_LAUNCHER(launch_join, ProductPass, join)
