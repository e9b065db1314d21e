// The kernel for a few rows by a large b, which it widens in registers.
#pragma once

#include "cpu/kernels/tile.h"

// Defines name(step, type, size), which is meant to be inlined once for each type of b and its
// size. load(address, type) gives one vector of elements.
#define DEFINE_THIN_KERNEL(name, Number, Vector, multiply_add, load)                               \
    enum { name##_LANES = sizeof(Vector) / sizeof(Number) };                                       \
                                                                                                   \
    /* The last vector of a line must not be read past its end. */                                 \
    static ALWAYS_INLINE Vector name##_load(const ThinStep *step, Type type, int64_t size,         \
                                            int64_t line, int64_t at, bool is_last) {              \
        const char *from = step->b + line * step->b_pitch + at * size;                             \
        __builtin_prefetch(from + THIN_LINES * step->b_pitch, 0, 2); /* the next step's line */    \
        if (!is_last) return load(from, type);                                                     \
        Number padded[name##_LANES] = {0};                                                         \
        memcpy(padded, from, (step->length - at) * size);                                          \
        return load((const char *)padded, type);                                                   \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_along_k(const ThinStep *step, Type type, int64_t size,        \
                                             const Number *a, __typeof__(Number) *sums) {          \
        Vector strands[THIN_LINES] = {0};                                                          \
        int64_t k = 0;                                                                             \
        for (; k + name##_LANES <= step->length; k += name##_LANES) {                              \
            FOR_EACH (line, THIN_LINES)                                                            \
                strands[line] = multiply_add(strands[line], *(const Vector *)(a + k),              \
                                             name##_load(step, type, size, line, k, false));       \
        }                                                                                          \
        FOR_EACH (line, THIN_LINES) {                                                              \
            if (k < step->length)                                                                  \
                strands[line] = multiply_add(strands[line], *(const Vector *)(a + k),              \
                                             name##_load(step, type, size, line, k, true));        \
            ((Vector *)sums)[line] = strands[line];                                                \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_across_k(const ThinStep *step, Type type, int64_t size,       \
                                              const Number *a, __typeof__(Number) *sums) {         \
        Vector of_a[THIN_LINES];                                                                   \
        FOR_EACH (line, THIN_LINES) of_a[line] = BROADCAST(Vector, a[line * name##_LANES]);        \
        int64_t column = 0;                                                                        \
        for (; column + name##_LANES <= step->length; column += name##_LANES) {                    \
            Vector strand = *(Vector *)(sums + column);                                            \
            FOR_EACH (line, THIN_LINES)                                                            \
                strand = multiply_add(strand, of_a[line],                                          \
                                      name##_load(step, type, size, line, column, false));         \
            *(Vector *)(sums + column) = strand;                                                   \
        }                                                                                          \
        for (int64_t line = 0; line < THIN_LINES && column < step->length; line++) {               \
            *(Vector *)(sums + column) =                                                           \
                multiply_add(*(Vector *)(sums + column), of_a[line],                               \
                             name##_load(step, type, size, line, column, true));                   \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name(const ThinStep *given, Type type, int64_t size) {               \
        const ThinStep step = *given;                                                              \
        for (int64_t row = 0; row < step.rows; row++) {                                            \
            const Number *a = (const Number *)(step.a + row * step.a_pitch);                       \
            if (step.along_k) {                                                                    \
                name##_along_k(&step, type, size, a,                                               \
                               (Number *)(step.sums + row * step.sums_pitch));                     \
            } else {                                                                               \
                name##_across_k(&step, type, size, a,                                              \
                                (Number *)(step.sums + row * step.sums_pitch));                    \
            }                                                                                      \
        }                                                                                          \
    }

// float64 is never widened. `Doubles` is the including file's vector.
#define LOAD_DOUBLES(from, type) ((void)(type), *(const Doubles *)(from))

#define WITH_EACH_THIN_TYPE(kernel, step)                                                          \
    switch ((step)->b_type) {                                                                      \
    case TYPE_F16: kernel(step, TYPE_F16, 2); break;                                               \
    case TYPE_BF16: kernel(step, TYPE_BF16, 2); break;                                             \
    case TYPE_I8: kernel(step, TYPE_I8, 1); break;                                                 \
    case TYPE_U8: kernel(step, TYPE_U8, 1); break;                                                 \
    default: kernel(step, TYPE_F32, 4); break;                                                     \
    }
