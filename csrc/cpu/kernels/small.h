// The kernel for many small matrices, or a tall one by a small one. It takes any number of columns
// without padding, and adds in the micro-kernel's order.
#pragma once

#include "base/integers.h"
#include "cpu/kernels/tile.h"

// A dot product's chain of additions keeps the CPU from running ahead to its next loads.
enum { DOT_BYTES_AHEAD = 2048 };

// Defines name(address, vector, count), which stores that many numbers with no masked instruction.
#define DEFINE_STORE_FIRST(name, Number, Vector)                                                   \
    static ALWAYS_INLINE void name(char *to, Vector sums, int64_t count) {                         \
        const int64_t lanes = sizeof(Vector) / sizeof(Number);                                     \
        const char *from = (const char *)&sums;                                                    \
        if (count == lanes) {                                                                      \
            *(Vector *)to = sums;                                                                  \
            return;                                                                                \
        }                                                                                          \
        FOR_EACH (halvings, 3) {                                                                   \
            const int64_t run = lanes / 2 >> halvings;                                             \
            if (!(count & run)) continue;                                                          \
            memcpy(to, from, run * sizeof(Number));                                                \
            to += run * sizeof(Number);                                                            \
            from += run * sizeof(Number);                                                          \
        }                                                                                          \
    }                                                                                              \
    _Static_assert(sizeof(Vector) / sizeof(Number) <= 8, "three halvings must reach one number");

// Defines name(batch). load_first(address, count) gives a vector of that many numbers, which may be
// none, and then zeros; it reads no further. store_first(address, vector, count) is its reverse.
#define DEFINE_SMALL_KERNEL(name, Number, Vector, multiply_add, load_first, store_first)           \
    enum { name##_LANES = sizeof(Vector) / sizeof(Number) };                                       \
                                                                                                   \
    static ALWAYS_INLINE Vector name##_with_parts_swapped(Vector z) {                              \
        Vector swapped;                                                                            \
        FOR_EACH (i, name##_LANES) swapped[i] = z[i ^ 1];                                          \
        return swapped;                                                                            \
    }                                                                                              \
                                                                                                   \
    /* Multiplies complex numbers by the imaginary unit. */                                        \
    static ALWAYS_INLINE Vector name##_rotated(Vector z) {                                         \
        Vector signs;                                                                              \
        FOR_EACH (i, name##_LANES) signs[i] = i % 2 ? 1 : -1;                                      \
        return name##_with_parts_swapped(z) * signs;                                               \
    }                                                                                              \
                                                                                                   \
    /* `rows` and `last` count real numbers; `last` is how many the last vector has. */            \
    static ALWAYS_INLINE void name##_tile(                                                         \
        const SmallBatch *batch, const char *a, const char *b, char *to, int64_t rows,             \
        int64_t last, const int64_t ROWS, const int64_t VECTORS, const int64_t PARTS) {            \
        int64_t offsets[TILE_ROWS];                                                                \
        Vector sums[TILE_ROWS][2];                                                                 \
        FOR_EACH (i, ROWS) {                                                                       \
            offsets[i] = offset_of_row(i < ROWS - 1 || i < rows ? i : 0, batch->a_row_stride,      \
                                       (PARTS - 1) * sizeof(Number));                              \
            FOR_EACH (j, VECTORS) sums[i][j] = (Vector){0};                                        \
        }                                                                                          \
        for (int left = batch->depth; left > 0; left--) {                                          \
            Vector row_of_b[2];                                                                    \
            row_of_b[VECTORS - 1] = load_first(b + (VECTORS - 1) * sizeof(Vector), last);          \
            if (VECTORS > 1) row_of_b[0] = *(const Vector *)b;                                     \
            FOR_EACH (i, ROWS) {                                                                   \
                const Vector of_a = BROADCAST(Vector, *(const Number *)(a + offsets[i]));          \
                FOR_EACH (j, VECTORS) sums[i][j] = multiply_add(sums[i][j], of_a, row_of_b[j]);    \
            }                                                                                      \
            a += batch->a_k_stride;                                                                \
            b += batch->b_k_stride;                                                                \
        }                                                                                          \
        /* Under UBSan, a division in the condition would stop the unrolling. */                   \
        const int64_t RESULT_ROWS = ROWS / PARTS;                                                  \
        FOR_EACH (i, RESULT_ROWS) {                                                                \
            if (i == ROWS - 1 && i == rows) break;                                                 \
            FOR_EACH (j, VECTORS) {                                                                \
                Vector total = sums[i * PARTS][j];                                                 \
                if (PARTS > 1) total += name##_rotated(sums[i * PARTS + 1][j]);                    \
                store_first(to + i * batch->sums_row_stride + j * sizeof(Vector), total,           \
                            j < VECTORS - 1 ? name##_LANES : last);                                \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_strip(const SmallBatch *batch, const char *a, const char *b,  \
                                           char *to, int64_t rows, const int64_t ROWS,             \
                                           const int64_t PARTS) {                                  \
        int64_t left = batch->columns * PARTS;                                                     \
        for (; left > name##_LANES; left -= 2 * name##_LANES) {                                    \
            name##_tile(batch, a, b, to, rows, min(left - name##_LANES, name##_LANES), ROWS, 2,    \
                        PARTS);                                                                    \
            b += 2 * sizeof(Vector);                                                               \
            to += 2 * sizeof(Vector);                                                              \
        }                                                                                          \
        if (left > 0) name##_tile(batch, a, b, to, rows, left, ROWS, 1, PARTS);                    \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_matrix(const SmallBatch *batch, const char *a, const char *b, \
                                            char *to, const int64_t PARTS) {                       \
        int64_t left = batch->rows * PARTS;                                                        \
        for (; left > 4; left -= 6) {                                                              \
            name##_strip(batch, a, b, to, left, 6, PARTS);                                         \
            a += 6 / PARTS * batch->a_row_stride;                                                  \
            to += 6 / PARTS * batch->sums_row_stride;                                              \
        }                                                                                          \
        if (left > 2) name##_strip(batch, a, b, to, left, 4, PARTS);                               \
        if (left == 1 || left == 2) name##_strip(batch, a, b, to, left, 2, PARTS);                 \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_dot(const SmallBatch *batch, const char *a, const char *b,    \
                                         char *to, const int64_t PARTS) {                          \
        Vector straight[2] = {0}, crossed[2] = {0};                                                \
        for (int64_t left = batch->depth * PARTS; left > 0;) {                                     \
            __builtin_prefetch(a + DOT_BYTES_AHEAD);                                               \
            __builtin_prefetch(b + DOT_BYTES_AHEAD);                                               \
            FOR_EACH (i, 2) {                                                                      \
                const bool is_whole = left >= name##_LANES;                                        \
                const Vector x = is_whole ? *(const Vector *)a                                     \
                                          : (Vector)load_first(a, max(left, 0)),                   \
                             y = is_whole ? *(const Vector *)b                                     \
                                          : (Vector)load_first(b, max(left, 0));                   \
                straight[i] = multiply_add(straight[i], x, y);                                     \
                if (PARTS > 1)                                                                     \
                    crossed[i] = multiply_add(crossed[i], x, name##_with_parts_swapped(y));        \
                a += sizeof(Vector);                                                               \
                b += sizeof(Vector);                                                               \
                left -= name##_LANES;                                                              \
            }                                                                                      \
        }                                                                                          \
        straight[0] += straight[1];                                                                \
        crossed[0] += crossed[1];                                                                  \
        Number totals[2] = {0};                                                                    \
        FOR_EACH (i, name##_LANES / 2) {                                                           \
            totals[0] += straight[0][2 * i] + (PARTS > 1 ? -1 : 1) * straight[0][2 * i + 1];       \
            if (PARTS > 1) totals[1] += crossed[0][2 * i] + crossed[0][2 * i + 1];                 \
        }                                                                                          \
        memcpy(to, totals, PARTS * sizeof(Number));                                                \
    }                                                                                              \
                                                                                                   \
    static ALWAYS_INLINE void name##_run(const SmallBatch *given, const int64_t PARTS) {           \
        const SmallBatch batch = *given; /* which the stores cannot then seem to change */         \
        for (int64_t i = 0; i < batch.matrices; i++) {                                             \
            const char *a = batch.a + i * batch.a_matrix_stride,                                   \
                       *b = batch.b + i * batch.b_matrix_stride;                                   \
            char *to = batch.sums + i * batch.sums_matrix_stride;                                  \
            if (batch.are_dots) {                                                                  \
                name##_dot(&batch, a, b, to, PARTS);                                               \
            } else {                                                                               \
                name##_matrix(&batch, a, b, to, PARTS);                                            \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static void name(const SmallBatch *batch) {                                                    \
        if (batch->is_complex) {                                                                   \
            name##_run(batch, 2);                                                                  \
        } else {                                                                                   \
            name##_run(batch, 1);                                                                  \
        }                                                                                          \
    }
