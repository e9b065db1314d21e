// How the plain loops find, read and add their numbers.
#pragma once

#include "cpu/epilogue/apply.h"
#include "gpu/launch.h"
#include "host/convert.h"

// Integers are summed in 64 bits, and floats in float64 with a rounding wherever the GPU has one.
typedef union {
    double real;
    uint64_t integer;
} Number;

int64_t count_matrices(const ResultShape *shape);

// NULL if `x` has no address.
char *element(const Matrices *x, const ResultShape *shape, int64_t matrix, int64_t row,
              int64_t column);
Line line_at(const Matrices *x, const ResultShape *shape, int64_t matrix, int64_t row,
             int64_t column);

Line numbers_line(Number *numbers, Type type);
void read_numbers(Number *numbers, char *from, int64_t stride, Type type, int64_t count);
void round_numbers(Number *numbers, Type type, int count);
void add_products(Number *restrict sums, Number a, const Number *restrict b, Type sum, int count);

// Takes sums[i][j], the products of a's part i and b's part j, which are zeros if there is none.
Line combine_parts(double *complex_sums, Number sums[2][2][MAX_EPILOGUE_LINE], int count);
