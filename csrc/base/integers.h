#pragma once

#include <stdint.h>

static inline int64_t smaller(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t larger(int64_t x, int64_t y) { return x > y ? x : y; }
static inline int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }
static inline int64_t divide_up(int64_t x, int64_t unit) { return (x + unit - 1) / unit; }
static inline int64_t round_up(int64_t x, int64_t unit) { return divide_up(x, unit) * unit; }

// No allocator grants this much, yet a few dozen such sizes still add up without overflow.
#define IMPOSSIBLE_SIZE (INT64_C(1) << 57)

// An overflow in either direction gives IMPOSSIBLE_SIZE.
static inline int64_t saturating_product(int64_t x, int64_t y) {
    int64_t product = 0;
    return __builtin_mul_overflow(x, y, &product) ? IMPOSSIBLE_SIZE
                                                  : smaller(product, IMPOSSIBLE_SIZE);
}
