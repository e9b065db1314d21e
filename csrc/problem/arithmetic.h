// The types that a product's values pass through, from the operands to the result.
#pragma once

#include "problem/epilogue.h"
#include "problem/options.h"

typedef struct {
    // Of a complex product, all but the result are the types of real parts.
    Type a, b;     // what each operand is rounded to: its own type, unless the caller asked
    Type sum;      // of the products
    Type epilogue; // in which alpha, beta and c apply: float32, float64, int32 or int64
    Type result;   // what the outcome is rounded to, once
} Arithmetic;

static inline Type arithmetic_operand(const Arithmetic *arithmetic, Role operand) {
    return operand == ROLE_A ? arithmetic->a : arithmetic->b;
}

// `result` is TYPE_NONE for the type of the sum.
Status arithmetic_for_gemm(Arithmetic *arithmetic, Type a, Type b, Type result,
                           const Options *options);

// What to ask for in place of a default result of int32, so that no values of the operands make it
// wrap. `c` is TYPE_NONE if it is not read.
Type arithmetic_widened_result(const Arithmetic *arithmetic, int64_t k, double alpha, Type c,
                               double beta);

// `loop` is the type that numpy.matmul would compute in.
Status arithmetic_for_matmul(Arithmetic *arithmetic, Type a, Type b, Type loop,
                             const Options *options);

// `result` is TYPE_NONE for x's type.
Status arithmetic_for_linear(Arithmetic *arithmetic, Type x, Type weight, bool is_quantized,
                             Type result, const Options *options);

// Changes that to what a kernel gets that cannot read a weight's groups: their dequantized values,
// and x's too if it is quantized.
void arithmetic_dequantize(Arithmetic *arithmetic, const Options *options);

// Whether such a layer's x gets a scale for each row, before it is rounded.
bool arithmetic_scales_rows(const Arithmetic *arithmetic, Type x, const Options *options);

// The same product, with its sums as the result, in a type that holds them.
Arithmetic arithmetic_for_sums(Arithmetic arithmetic, Type result);

// Whether a sum of K terms may pass the 64 bits of its integer type, on its way to a float result.
bool arithmetic_may_wrap(const Arithmetic *arithmetic, int64_t k);

// The longest K whose int32 sum cannot wrap; 0 unless both operands are 8-bit integers.
int64_t arithmetic_exact_int32_depth(const Arithmetic *arithmetic);
