#include "cpu/epilogue/activate.h"

#include <math.h>

#include "base/minifloat.h"
#include "cpu/kernels/kernels.h"

#define FORMULA __attribute__((always_inline)) static inline

// Not fused, so that every CPU gives the same bits.
FORMULA float multiply_add(float x, float y, float z) { return x * y + z; }

FORMULA float multiply(float x, float y) { return x * y; }

FORMULA float reciprocal(float x) { return 1 / x; }

// The C library's does not vectorize.
FORMULA float power_of_two(float x) {
    // Adding this leaves the nearest integer in the low bits, as a float32's biased exponent.
    const float SHIFT = 0x1.8p23F + FLOAT32_BIAS;
    x = x < -127 ? -127 : x > 128 ? 128 : x;
    const float shifted = x + SHIFT, rest = (x - (shifted - SHIFT)) * (float)M_LN2;
    float series = 1 + rest * (1.0F / 7);
    series = 1 + series * (rest * (1.0F / 6));
    series = 1 + series * (rest * (1.0F / 5));
    series = 1 + series * (rest * (1.0F / 4));
    series = 1 + series * (rest * (1.0F / 3));
    series = 1 + series * (rest * (1.0F / 2));
    return (1 + series * rest) * float_from_bits(float_bits(shifted) << FLOAT32_FRACTION_BITS);
}

#include "problem/formulas/activation.h"

#define APPLY_TO_ALL(function)                                                                     \
    for (int i = 0; i < count; i++) values[i] = function(values[i])

#ifdef __x86_64__
__attribute__((target("avx2"))) static void activate_with_avx2(Activation activation, float *values,
                                                               int count) {
    WITH_ACTIVATION(activation, APPLY_TO_ALL)
}
#endif

void activate_floats(Activation activation, float *values, int count) {
#ifdef __x86_64__
    if (cpu_has_avx2()) {
        activate_with_avx2(activation, values, count);
        return;
    }
#endif
    WITH_ACTIVATION(activation, APPLY_TO_ALL)
}

void activate_doubles(Activation activation, double *values, int count) {
    for (int i = 0; i < count; i++) values[i] = activate_double(activation, values[i]);
}
