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
        __builtin_prefetch(from + THIN_LINES * step->b_pitch); /* the next step's line */          \
        if (!is_last) return load(from, type);                                                     \
        Number padded[name##_LANES] = {0};                                                         \
        memcpy(padded, from, (step->length - at) * size);                                          \
        return load((const char *)padded, type);                                                   \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_add_lines(const ThinStep *step, Type type, int64_t size,      \
                                               int64_t k, bool is_last,                            \
                                               Vector strands[][THIN_LINES], const int64_t ROWS) { \
        FOR_EACH (line, THIN_LINES) {                                                              \
            const Vector of_b = name##_load(step, type, size, line, k, is_last);                   \
            FOR_EACH (row, ROWS) {                                                                 \
                const Number *a = (const Number *)(step->a + row * step->a_pitch);                 \
                strands[row][line] =                                                               \
                    multiply_add(strands[row][line], *(const Vector *)(a + k), of_b);              \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_along_k(const ThinStep *step, Type type, int64_t size,        \
                                             const int64_t ROWS) {                                 \
        Vector strands[2][THIN_LINES] = {0};                                                       \
        int64_t k = 0;                                                                             \
        for (; k + name##_LANES <= step->length; k += name##_LANES)                                \
            name##_add_lines(step, type, size, k, false, strands, ROWS);                           \
        if (k < step->length) name##_add_lines(step, type, size, k, true, strands, ROWS);          \
        FOR_EACH (row, ROWS) {                                                                     \
            FOR_EACH (line, THIN_LINES)                                                            \
                ((Vector *)(step->sums + row * step->sums_pitch))[line] = strands[row][line];      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_add_columns(const ThinStep *step, Type type, int64_t size,    \
                                                 int64_t column, bool is_last,                     \
                                                 Vector of_a[][THIN_LINES], const int64_t ROWS) {  \
        Vector of_b[THIN_LINES];                                                                   \
        FOR_EACH (line, THIN_LINES)                                                                \
            of_b[line] = name##_load(step, type, size, line, column, is_last);                     \
        FOR_EACH (row, ROWS) {                                                                     \
            __typeof__(Vector) *sums =                                                             \
                (Vector *)(step->sums + row * step->sums_pitch + column * sizeof(Number));         \
            Vector strand = *sums;                                                                 \
            FOR_EACH (line, THIN_LINES)                                                            \
                strand = multiply_add(strand, of_a[row][line], of_b[line]);                        \
            *sums = strand;                                                                        \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_across_k(const ThinStep *step, Type type, int64_t size,       \
                                              const int64_t ROWS) {                                \
        Vector of_a[2][THIN_LINES];                                                                \
        FOR_EACH (row, ROWS) {                                                                     \
            const Number *a = (const Number *)(step->a + row * step->a_pitch);                     \
            FOR_EACH (line, THIN_LINES)                                                            \
                of_a[row][line] = BROADCAST(Vector, a[line * name##_LANES]);                       \
        }                                                                                          \
        int64_t column = 0;                                                                        \
        for (; column + name##_LANES <= step->length; column += name##_LANES)                      \
            name##_add_columns(step, type, size, column, false, of_a, ROWS);                       \
        if (column < step->length) name##_add_columns(step, type, size, column, true, of_a, ROWS); \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_rows(const ThinStep *step, Type type, int64_t size,           \
                                          const int64_t ROWS) {                                    \
        if (step->along_k) {                                                                       \
            name##_along_k(step, type, size, ROWS);                                                \
        } else {                                                                                   \
            name##_across_k(step, type, size, ROWS);                                               \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    /* Two rows share their loads of b, and have enough sums to keep the multipliers busy. */      \
    static ALWAYS_INLINE void name(const ThinStep *given, Type type, int64_t size) {               \
        ThinStep step = *given;                                                                    \
        for (; step.rows >= 2; step.rows -= 2) {                                                   \
            name##_rows(&step, type, size, 2);                                                     \
            step.a += 2 * step.a_pitch;                                                            \
            step.sums += 2 * step.sums_pitch;                                                      \
        }                                                                                          \
        if (step.rows > 0) name##_rows(&step, type, size, 1);                                      \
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
