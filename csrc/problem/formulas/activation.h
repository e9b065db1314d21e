// The activations, for the host and the GPU alike. None branches, so loops over them vectorize, and
// each keeps a NaN. The including file first defines FORMULA, which starts a function, and for
// floats:
//   multiply_add(x, y, z), reciprocal(x)
//   multiply(x, y), which never fuses with an addition that follows
//   power_of_two(x), which may flush to zero
#pragma once

#include <math.h>

#include "problem/epilogue.h"

static const float LOG2_E = 1.44269504F;

// The argument of the sigmoid that GELU's tanh form amounts to is x * (LINEAR + CUBIC * x * x).
static const double GELU_TANH_LINEAR = 1.5957691216057308, GELU_TANH_CUBIC = 0.07135481627260025;

FORMULA float relu(float x) { return x < 0 ? 0 : x; }

FORMULA float sigmoid(float x) { return reciprocal(1 + power_of_two(x * -LOG2_E)); }

FORMULA float silu(float x) { return multiply(x, sigmoid(x)); }

FORMULA float gelu_tanh(float x) {
    const float slope =
        multiply_add(x * x, (float)GELU_TANH_CUBIC * -LOG2_E, (float)GELU_TANH_LINEAR * -LOG2_E);
    return multiply(x, reciprocal(1 + power_of_two(x * slope)));
}

// The polynomial is a minimax fit to log2 of the normal distribution's tail, which it gives to 4e-6
// of its size up to 4, and ever more loosely as it vanishes. Unlike 1 + erf, it cancels nothing.
FORMULA float gelu(float x) {
    const float t = fabsf(x) < 14.5F ? fabsf(x) : 14.5F;
    float exponent = multiply_add(-1.69563862e-06F, t, 5.90177988e-05F);
    exponent = multiply_add(exponent, t, -0.00091188302F);
    exponent = multiply_add(exponent, t, 0.00844114367F);
    exponent = multiply_add(exponent, t, -0.0538357496F);
    exponent = multiply_add(exponent, t, -0.458579361F);
    exponent = multiply_add(exponent, t, -1.15120614F);
    exponent = multiply_add(exponent, t, -1);
    return multiply_add(-t, power_of_two(exponent), relu(x));
}

// Near zero the sigmoid would cancel, and Taylor's series is short.
FORMULA float hyperbolic_tangent(float x) {
    const float square = x * x;
    float series = multiply_add(62.0F / 2835, square, -17.0F / 315);
    series = multiply_add(multiply_add(series, square, 2.0F / 15), square, -1.0F / 3);
    const float far = copysignf(multiply_add(-2, sigmoid(-2 * fabsf(x)), 1), x);
    return square < 0.09F ? multiply_add(x * square, series, x) : far;
}

// Expands `apply(function)` for the one that is asked for.
#define WITH_ACTIVATION(activation, apply)                                                         \
    switch (activation) {                                                                          \
    case ACTIVATION_RELU: apply(relu); break;                                                      \
    case ACTIVATION_GELU: apply(gelu); break;                                                      \
    case ACTIVATION_GELU_TANH: apply(gelu_tanh); break;                                            \
    case ACTIVATION_SILU: apply(silu); break;                                                      \
    case ACTIVATION_TANH: apply(hyperbolic_tangent); break;                                        \
    case ACTIVATION_SIGMOID: apply(sigmoid); break;                                                \
    default: break;                                                                                \
    }

FORMULA double activate_double(Activation activation, double x) {
    switch (activation) {
    case ACTIVATION_RELU: return x < 0 ? 0 : x;
    case ACTIVATION_GELU: return x * erfc(-x * M_SQRT1_2) / 2;
    case ACTIVATION_GELU_TANH:
        return x / (1 + exp(-x * (GELU_TANH_LINEAR + GELU_TANH_CUBIC * x * x)));
    case ACTIVATION_SILU: return x / (1 + exp(-x));
    case ACTIVATION_TANH: return tanh(x);
    case ACTIVATION_SIGMOID: return 1 / (1 + exp(-x));
    default: return x;
    }
}
