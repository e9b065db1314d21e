#include "problem/arithmetic.h"

#include <math.h>

static bool is_byte_integer(Type type) { return type == TYPE_I8 || type == TYPE_U8; }

static Type natural_sum(Type a, Type b) {
    return is_byte_integer(a) && is_byte_integer(b) ? TYPE_I32 : TYPES[type_promote(a, b)].sum;
}

static Type with_precision(Type type, Type precision) {
    if (precision == TYPE_NONE) return type;
    return precision == TYPE_I8 || type == TYPE_F32 || type == TYPE_F64 ? precision : type;
}

static Type fitted_into(Type wide, Type type) { return type_holds(wide, type) ? type : wide; }

static Status apply_accumulate(Arithmetic *arithmetic, const Options *options) {
    if (!options->sums_in_fp16) return STATUS_OK;
    if (arithmetic->a != TYPE_F16 || arithmetic->b != TYPE_F16) {
        const bool can_round = type_size(arithmetic->a) > 1 && type_size(arithmetic->b) > 1;
        return fail(STATUS_TYPE_ERROR,
                    "accumulate='fp16' sums float16 operands, but a is %s and b is %s%s",
                    type_name(arithmetic->a), type_name(arithmetic->b),
                    can_round ? "; precision='fp16' rounds wider floats to float16" : "");
    }
    arithmetic->sum = TYPE_F16;
    return STATUS_OK;
}

// Derives the rest from the result's type.
static void settle(Arithmetic *arithmetic) {
    const Type result = arithmetic->result;
    if (type_is_float(result)) {
        const bool is_double = result == TYPE_F64 || arithmetic->sum == TYPE_F64;
        arithmetic->epilogue = is_double ? TYPE_F64 : TYPE_F32;
    } else {
        // An integer result wraps, so the low 32 bits of a sum settle any result up to that size.
        const bool is_long = type_size(result) == 8 || result == TYPE_BOOL;
        arithmetic->epilogue = is_long ? TYPE_I64 : TYPE_I32;
        if (!is_long) arithmetic->sum = TYPE_I32;
    }
    if (arithmetic->sum == TYPE_I32 && arithmetic->epilogue != TYPE_I32) arithmetic->sum = TYPE_I64;
    if (type_size(arithmetic->a) == 8) arithmetic->a = fitted_into(arithmetic->sum, arithmetic->a);
    if (type_size(arithmetic->b) == 8) arithmetic->b = fitted_into(arithmetic->sum, arithmetic->b);
}

static bool is_rounded(Type type, Type precision) {
    return with_precision(type, precision) != type ||
           (type == TYPE_F32 && precision == PRECISION_FP16X3);
}

// The operands' types are filled in already.
static Status settle_real_gemm(Arithmetic *arithmetic, Type a, Type b, Type result,
                               const Options *options) {
    const bool is_integer_pair = type_is_integer(a) && type_is_integer(b);
    const bool wants_integers = result != TYPE_NONE && !type_is_float(result);
    arithmetic->sum = natural_sum(arithmetic->a, arithmetic->b);
    // NumPy promotes uint64 with a signed integer to float64, which an integer result overrules.
    if (is_integer_pair && wants_integers && arithmetic->sum == TYPE_F64)
        arithmetic->sum = TYPE_I64;

    // A float result shows the sum's sign, and products of uint32 need the 64th bit.
    const bool is_unsigned_pair =
        type_holds(TYPE_U64, arithmetic->a) && type_holds(TYPE_U64, arithmetic->b);
    if (is_unsigned_pair && result != TYPE_NONE && type_is_float(result))
        arithmetic->sum = TYPE_U64;

    const bool asked_for_less = is_rounded(a, options->precision) ||
                                is_rounded(b, options->precision) ||
                                !(options->backends & (ANY_BACKEND & ~TENSOR_CORE_BACKENDS));
    if (result == TYPE_F64 && arithmetic->sum == TYPE_F32 && !asked_for_less) {
        arithmetic->sum = TYPE_F64;
    }
    TRY(apply_accumulate(arithmetic, options));

    arithmetic->result = result == TYPE_NONE ? arithmetic->sum : result;
    if (result == TYPE_BOOL || (wants_integers && !is_integer_pair)) {
        return fail(STATUS_TYPE_ERROR,
                    "a is %s and b is %s, so the result cannot be %s; ask for %s and convert that",
                    type_name(a), type_name(b), type_name(result), type_name(arithmetic->sum));
    }
    settle(arithmetic);
    return STATUS_OK;
}

Status arithmetic_for_gemm(Arithmetic *arithmetic, Type a, Type b, Type result,
                           const Options *options) {
    const bool is_complex = type_is_complex(a) || type_is_complex(b) || type_is_complex(result);
    if (is_complex && result != TYPE_NONE && !type_is_complex(result)) {
        return fail(STATUS_TYPE_ERROR,
                    "a is %s and b is %s, so the result cannot be %s; it must be complex",
                    type_name(a), type_name(b), type_name(result));
    }
    arithmetic->a = type_part(with_precision(a, options->precision));
    arithmetic->b = type_part(with_precision(b, options->precision));
    TRY(settle_real_gemm(arithmetic, a, b, type_part(result), options));
    if (is_complex) arithmetic->result = type_complex(arithmetic->result);
    return STATUS_OK;
}

Status arithmetic_for_matmul(Arithmetic *arithmetic, Type a, Type b, Type loop,
                             const Options *options) {
    const bool rounds_a = with_precision(a, options->precision) != a;
    const bool rounds_b = with_precision(b, options->precision) != b;
    const Type real = type_part(loop);
    arithmetic->a = fitted_into(real, type_part(with_precision(a, options->precision)));
    arithmetic->b = fitted_into(real, type_part(with_precision(b, options->precision)));
    const bool rounds = (rounds_a || rounds_b) && options->precision != TYPE_I8;
    arithmetic->sum = rounds ? natural_sum(arithmetic->a, arithmetic->b) : TYPES[real].sum;
    arithmetic->result = real;
    TRY(apply_accumulate(arithmetic, options));
    settle(arithmetic);
    arithmetic->result = loop;
    return STATUS_OK;
}

static bool is_linear_operand(Type type) { return type_is_float(type) && type_size(type) > 1; }

static Status check_layer_types(Type x, Type weight, bool is_quantized, Type result,
                                Type precision) {
    if (!is_linear_operand(x) || (!is_quantized && !is_linear_operand(weight))) {
        return fail(STATUS_TYPE_ERROR,
                    "%s is %s, but it must be a float of 16 bits or more; multiply "
                    "such arrays with gemm, or make a weight from floats with quantize",
                    is_linear_operand(x) ? "weight" : "x",
                    type_name(is_linear_operand(x) ? weight : x));
    }
    if (result != TYPE_NONE && !type_is_float(result)) {
        return fail(STATUS_TYPE_ERROR, "the result cannot be %s; it must be a float",
                    type_name(result));
    }
    if (precision == TYPE_NONE || type_size(precision) > 1 || weight == precision) return STATUS_OK;
    return fail(STATUS_TYPE_ERROR, "precision='%s' needs a weight from quantize(weight, '%s')",
                precision == TYPE_I8 ? "int8" : "fp8", type_name(precision));
}

// What a precision rounds to, it rounds to as it is; and a float16 sum has no room for scaled
// values.
bool arithmetic_scales_rows(const Arithmetic *arithmetic, Type x, const Options *options) {
    if (type_size(arithmetic->a) == 1) return true;
    if (arithmetic->a == options->precision || options->sums_in_fp16) return false;
    // Until their scale applies, a quantized weight's values would take such sums past float32.
    if (arithmetic->a == TYPE_BF16 && type_size(arithmetic->b) == 1) return true;
    return TYPES[arithmetic->a].exponent_bits <
           TYPES[with_precision(x, options->precision)].exponent_bits;
}

Status arithmetic_for_linear(Arithmetic *arithmetic, Type x, Type weight, bool is_quantized,
                             Type result, const Options *options) {
    const Type precision = options->precision;
    TRY(check_layer_types(x, weight, is_quantized, result, precision));
    arithmetic->b = is_quantized ? weight : with_precision(weight, precision);
    if (is_quantized) {
        arithmetic->a = precision != TYPE_NONE ? precision : x == TYPE_BF16 ? x : TYPE_F16;
    } else {
        arithmetic->a = fitted_into(arithmetic->b, with_precision(x, precision));
    }
    arithmetic->sum = natural_sum(arithmetic->a, arithmetic->b);
    arithmetic->result = result == TYPE_NONE ? x : result;
    TRY(apply_accumulate(arithmetic, options));
    settle(arithmetic);
    // Such a row's scale may be past the range of float32.
    if (x == TYPE_F64 && type_size(arithmetic->a) > 1 &&
        arithmetic_scales_rows(arithmetic, x, options))
        arithmetic->epilogue = TYPE_F64;
    return STATUS_OK;
}

// The emulator, whose bits are the reproducible ones, has no float32; nor have most tensor cores.
void arithmetic_dequantize(Arithmetic *arithmetic, const Options *options) {
    const bool has_float32 = options->backends & ANY_BACKEND & ~TENSOR_CORE_BACKENDS;
    const bool rounds = !has_float32 || options->is_reproducible || options->precision == TYPE_TF32;
    arithmetic->b = rounds ? TYPE_TF32 : TYPE_F32;
    if (type_size(arithmetic->a) == 1) arithmetic->a = arithmetic->b;
    arithmetic->sum = TYPE_F32;
}

Arithmetic arithmetic_for_sums(Arithmetic arithmetic, Type result) {
    arithmetic.result = type_part(result);
    settle(&arithmetic);
    arithmetic.result = result;
    return arithmetic;
}

typedef struct {
    double low, high;
} Interval;

static Interval values_of(Type integer) {
    const double end = ldexp(1, TYPES[integer].digits);
    return (Interval){TYPES[integer].kind == 'i' ? -end : 0, end - 1};
}

static Interval times(Interval x, double factor) {
    return factor < 0 ? (Interval){factor * x.high, factor * x.low}
                      : (Interval){factor * x.low, factor * x.high};
}

// Of one integer of each operand.
static Interval products_of(const Arithmetic *arithmetic) {
    const Interval a = values_of(arithmetic->a), b = values_of(arithmetic->b);
    const Interval by_low = times(a, b.low), by_high = times(a, b.high);
    return (Interval){fmin(by_low.low, by_high.low), fmax(by_low.high, by_high.high)};
}

static bool fits(Interval x, Type integer) {
    const Interval room = values_of(integer);
    // The largest 64-bit integer is no double, and rounds up to one that does not fit.
    return x.low >= room.low && x.high < room.high + 1;
}

Type arithmetic_widened_result(const Arithmetic *arithmetic, int64_t k, double alpha, Type c,
                               double beta) {
    Interval range = times(products_of(arithmetic), alpha * (double)k);
    if (c == TYPE_U64 && range.low == 0 && beta > 0) return TYPE_U64;
    if (c != TYPE_NONE && !type_holds(TYPE_I32, c)) return TYPE_I64;
    // An int32 c names the type, or a loop that adds to its last result would change type midway.
    if (c != TYPE_NONE && c != TYPE_I32) {
        const Interval addend = times(values_of(c), beta);
        range = (Interval){range.low + addend.low, range.high + addend.high};
    }
    return fits(range, TYPE_I32) ? TYPE_I32 : TYPE_I64;
}

bool arithmetic_may_wrap(const Arithmetic *arithmetic, int64_t k) {
    const Type sum = arithmetic->sum;
    return (sum == TYPE_I64 || sum == TYPE_U64) && type_is_float(arithmetic->epilogue) &&
           !fits(times(products_of(arithmetic), (double)k), sum);
}

int64_t arithmetic_exact_int32_depth(const Arithmetic *arithmetic) {
    if (arithmetic->a > TYPE_U8 || arithmetic->b > TYPE_U8) return 0;
    const Interval products = products_of(arithmetic);
    return INT32_MAX / (int64_t)fmax(-products.low, products.high);
}
