#include "numbers.h"

Line numbers_line(Number *numbers, Type type) {
    return dense_line(numbers, type_is_float(type) ? TYPE_F64
                               : type == TYPE_U64  ? TYPE_U64
                                                   : TYPE_I64);
}

void read_numbers(Number *numbers, char *from, int64_t stride, Type type, int64_t count) {
    convert_line(numbers_line(numbers, type), (Line){from, stride, type, false}, type, count);
}

void round_numbers(Number *numbers, Type type, int count) {
    Number stored[MAX_EPILOGUE_LINE];
    convert_line(dense_line(stored, type), numbers_line(numbers, type), type, count);
    read_numbers(numbers, (char *)stored, type_size(type), type, count);
}

int64_t count_matrices(const ResultShape *shape) {
    return shape->batch[0] * shape->batch[1] * shape->batch[2];
}

char *element(const Matrices *x, const ResultShape *shape, int64_t matrix, int64_t row,
              int64_t column) {
    int64_t offset = row * x->row_stride + column * x->column_stride;
    for (int axis = KERNEL_BATCH_AXES - 1; axis >= 0; axis--) {
        offset += matrix % shape->batch[axis] * x->batch_strides[axis];
        matrix /= shape->batch[axis];
    }
    return x->data ? x->data + offset : NULL;
}

Line line_at(const Matrices *x, const ResultShape *shape, int64_t matrix, int64_t row,
             int64_t column) {
    return (Line){element(x, shape, matrix, row, column), x->column_stride, x->type, false};
}

Line combine_parts(double *complex_sums, Number sums[2][2][MAX_EPILOGUE_LINE], int count) {
    for (int64_t i = 0; i < count; i++) {
        complex_sums[2 * i] = sums[0][0][i].real - sums[1][1][i].real;
        complex_sums[2 * i + 1] = sums[0][1][i].real + sums[1][0][i].real;
    }
    return dense_line(complex_sums, TYPE_C128);
}

// It touches only its own copies, and would take most of a sanitized run's time.
__attribute__((no_sanitize("address", "thread", "undefined"))) void
add_products(Number *restrict sums, Number a, const Number *restrict b, Type sum, int count) {
    const bool is_float = type_is_float(sum);
    for (int i = 0; i < count && sum == TYPE_F64; i++) sums[i].real += a.real * b[i].real;
    for (int i = 0; i < count && sum < TYPE_F64 && is_float; i++)
        sums[i].real = (float)(sums[i].real + a.real * b[i].real);
    for (int i = 0; i < count && !is_float; i++) sums[i].integer += a.integer * b[i].integer;
}
