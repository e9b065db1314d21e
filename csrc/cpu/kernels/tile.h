// The one micro-kernel, for any vector width and instruction. It keeps TILE_ROWS x VECTORS vectors
// of sums in registers, and for each word of K multiplies a row of b by a broadcast word of each
// row of a.
#pragma once

#include <string.h>

#include "cpu/kernels/kernels.h"

#define PRAGMA(text) _Pragma(#text)
#define FOR_EACH(index, count)                                                                     \
    PRAGMA(GCC unroll 16) for (int64_t index = 0; (index) < (count); (index)++)

// The compiler's generic vectors of `Element`, which may lie at any address.
#define DEFINE_VECTOR(Name, Element, bytes)                                                        \
    typedef Element Name __attribute__((vector_size(bytes), aligned(1), may_alias))

// x86 has no register to spare, and a compiler that regroups the loop spills or moves the sums.
#ifdef __x86_64__
#define KEEP_ORDER(sums, a, b) __asm__ volatile("" : "+v"(sums) : "v"(a), "v"(b))
#else
#define KEEP_ORDER(sums, a, b) (void)0
#endif

#define ALWAYS_INLINE __attribute__((always_inline)) inline

static inline int64_t offset_of_row(int64_t row, int64_t row_stride, int64_t part_stride) {
    return part_stride ? row / 2 * row_stride + row % 2 * part_stride : row * row_stride;
}

#define BROADCAST(Vector, word) ((word) - (Vector){0})
#define UNCHANGED(sums, tile, j) (sums)

// multiply_add(sums, a, b) gives the new sums. finish(sums, tile, j) gives what is stored
// or added, for vector number j of a row.
#define DEFINE_MICRO_KERNEL(name, Word, Vector, VECTORS, multiply_add, Stored, finish)             \
    static ALWAYS_INLINE void name##_of_width(const MicroTile *tile, const int64_t WIDTH) {        \
        int64_t row_offsets[TILE_ROWS]; /* a row that does not exist repeats the first */          \
        Vector sums[TILE_ROWS][VECTORS];                                                           \
        FOR_EACH (i, TILE_ROWS) {                                                                  \
            row_offsets[i] =                                                                       \
                i < tile->rows ? offset_of_row(i, tile->a_row_stride, tile->a_part_stride) : 0;    \
            FOR_EACH (j, WIDTH) {                                                                  \
                sums[i][j] = (Vector){0};                                                          \
                __builtin_prefetch(                                                                \
                    tile->sums + i * tile->sums_stride + (j + 1) * sizeof(Vector) - 1, 1);         \
            }                                                                                      \
        }                                                                                          \
        const char *a = tile->a, *b = tile->b;                                                     \
        const int64_t a_stride = tile->a_word_stride, b_stride = tile->b_word_stride;              \
        PRAGMA(GCC unroll 4) for (int left = tile->words; left > 0; left--) {                      \
            Vector row_of_b[VECTORS];                                                              \
            FOR_EACH (j, WIDTH) row_of_b[j] = ((const Vector *)b)[j];                              \
            FOR_EACH (i, TILE_ROWS) {                                                              \
                Word word;                                                                         \
                memcpy(&word, a + row_offsets[i], sizeof word);                                    \
                const Vector of_a = BROADCAST(Vector, word);                                       \
                FOR_EACH (j, WIDTH) {                                                              \
                    sums[i][j] = multiply_add(sums[i][j], of_a, row_of_b[j]);                      \
                    KEEP_ORDER(sums[i][j], of_a, row_of_b[j]);                                     \
                }                                                                                  \
            }                                                                                      \
            a += a_stride;                                                                         \
            b += b_stride;                                                                         \
        }                                                                                          \
        const MicroTile at = *tile; /* which the stores cannot then seem to change */              \
        FOR_EACH (i, TILE_ROWS) {                                                                  \
            if (i == at.rows) break;                                                               \
            __typeof__(Stored) *row = (__typeof__(Stored) *)(at.sums + i * at.sums_stride);        \
            FOR_EACH (j, WIDTH) {                                                                  \
                Stored total = finish(sums[i][j], at, j);                                          \
                if (at.adds) total += row[j];                                                      \
                row[j] = total;                                                                    \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static void name(const MicroTile *tile) {                                                      \
        const int64_t spare = tile->spare_columns / (int64_t)(sizeof(Vector) / sizeof(Word));      \
        if (spare == 0) name##_of_width(tile, VECTORS);                                            \
        if (spare == 1 && (VECTORS) > 1) name##_of_width(tile, (VECTORS) - 1);                     \
        if (spare == 2 && (VECTORS) > 2) name##_of_width(tile, (VECTORS) - 2);                     \
        if (spare >= 3 && (VECTORS) > 3) name##_of_width(tile, (VECTORS) - 3);                     \
    }

// For VNNI, whose dot(sums, unsigned bytes, signed bytes) neither saturates nor takes other
// pairings.
#define DEFINE_VNNI_KERNEL(name, Vector, VECTORS, dot)                                             \
    static inline Vector by_signed_b(Vector sums, Vector a, Vector b) { return dot(sums, a, b); }  \
    static inline Vector by_unsigned_b(Vector sums, Vector a, Vector b) {                          \
        return dot(sums, b, a);                                                                    \
    }                                                                                              \
    static inline Vector less_excess(Vector sums, MicroTile tile, int64_t j) {                     \
        if (tile.excess) sums -= ((const Vector *)tile.excess)[j];                                 \
        return sums;                                                                               \
    }                                                                                              \
    DEFINE_MICRO_KERNEL(with_signed_b, uint32_t, Vector, VECTORS, by_signed_b, Vector,             \
                        less_excess)                                                               \
    DEFINE_MICRO_KERNEL(with_unsigned_b, uint32_t, Vector, VECTORS, by_unsigned_b, Vector,         \
                        less_excess)                                                               \
    static void name(const MicroTile *tile) {                                                      \
        (tile->b_type == TYPE_U8 ? with_unsigned_b : with_signed_b)(tile);                         \
    }
