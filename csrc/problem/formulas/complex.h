// The last step of a complex product, for the host and the GPU alike.
#pragma once

#include "base/float_bits.h"
#include "problem/epilogue.h"

// Defines a function that turns a sum into alpha * sum + beta * c, where c may be null. `times`
// multiplies without fusing. A real scalar keeps the parts apart, so that an infinity in one makes
// no NaN in the other.
#define DEFINE_COMPLEX_EPILOGUE(name, Number, times)                                               \
    PORTABLE void name##_scale(Scalar by, Number z[2]) {                                           \
        const Number real = z[0], imaginary = z[1];                                                \
        z[0] = times((Number)by.real, real);                                                       \
        z[1] = times((Number)by.real, imaginary);                                                  \
        if (by.imaginary == 0) return;                                                             \
        z[0] -= times((Number)by.imaginary, imaginary);                                            \
        z[1] += times((Number)by.imaginary, real);                                                 \
    }                                                                                              \
    PORTABLE void name(Number result[2], Scalar alpha, Scalar beta, Number c[2]) {                 \
        name##_scale(alpha, result);                                                               \
        if (!c) return;                                                                            \
        name##_scale(beta, c);                                                                     \
        result[0] += c[0];                                                                         \
        result[1] += c[1];                                                                         \
    }
