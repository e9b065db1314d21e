#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define INTEGER_FUNCTION __host__ __device__ constexpr
// CUDA has its own min and max for arguments of one type.
extern "C++" {
template <class X, class Y> INTEGER_FUNCTION int64_t min(X x, Y y) { return x < y ? x : y; }
template <class X, class Y> INTEGER_FUNCTION int64_t max(X x, Y y) { return x > y ? x : y; }
}
#else
#define INTEGER_FUNCTION static inline
static inline int64_t min(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t max(int64_t x, int64_t y) { return x > y ? x : y; }
#endif

INTEGER_FUNCTION int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }
INTEGER_FUNCTION int64_t ceil_div(int64_t x, int64_t unit) { return (x + unit - 1) / unit; }
INTEGER_FUNCTION int64_t round_up(int64_t x, int64_t unit) { return ceil_div(x, unit) * unit; }

// No allocator grants this much, yet a few dozen such sizes still add up without overflow.
#define IMPOSSIBLE_SIZE (INT64_C(1) << 57)

// An overflow in either direction gives IMPOSSIBLE_SIZE.
static inline int64_t saturating_product(int64_t x, int64_t y) {
    int64_t product = 0;
    return __builtin_mul_overflow(x, y, &product) ? IMPOSSIBLE_SIZE : min(product, IMPOSSIBLE_SIZE);
}
