// Every pair of types is served by two short loops: a widening to one of four exact lane types,
// and a narrowing from it. Strides and byte order are dealt with apart, so those loops vectorize.
#include "host/convert.h"

#include <math.h>

#include "base/integers.h"
#include "base/minifloat.h"
#include "host/convert_fast.h"

// The analyzer loses track of a chunk that is filled as bytes and read as numbers.
// NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign, clang-analyzer-core.CallAndMessage)

enum { CHUNK = 256 };

typedef union {
    float f32[CHUNK];
    double f64[CHUNK];
    int64_t i64[CHUNK];
    uint64_t u64[CHUNK];
} Chunk;

#define CONVERT_EACH(To, to, From, from, expression)                                               \
    for (int i = 0; i < count; i++) {                                                              \
        const From x = ((const From *)(from))[i];                                                  \
        ((To *)(to))[i] = (To)(expression);                                                        \
    }

// Returns the lane type, which holds every value of `type`.
static Type widen(void *restrict lanes, const void *restrict from, Type type, int count) {
#define WIDEN(Lane, lane_type, From, expression)                                                   \
    CONVERT_EACH(Lane, lanes, From, from, expression)                                              \
    return lane_type
    switch (type) {
    case TYPE_BOOL: WIDEN(int64_t, TYPE_I64, uint8_t, x != 0);
    case TYPE_I8: WIDEN(int64_t, TYPE_I64, int8_t, x);
    case TYPE_U8: WIDEN(int64_t, TYPE_I64, uint8_t, x);
    case TYPE_I16: WIDEN(int64_t, TYPE_I64, int16_t, x);
    case TYPE_U16: WIDEN(int64_t, TYPE_I64, uint16_t, x);
    case TYPE_I32: WIDEN(int64_t, TYPE_I64, int32_t, x);
    case TYPE_U32: WIDEN(int64_t, TYPE_I64, uint32_t, x);
    case TYPE_E4M3: WIDEN(float, TYPE_F32, uint8_t, minifloat_decode(FLOAT8_E4M3, x));
    case TYPE_E5M2: WIDEN(float, TYPE_F32, uint8_t, minifloat_decode(FLOAT8_E5M2, x));
    case TYPE_F16: WIDEN(float, TYPE_F32, uint16_t, minifloat_decode(FLOAT16, x));
    case TYPE_BF16: WIDEN(float, TYPE_F32, uint16_t, minifloat_decode(BFLOAT16, x));
    case TYPE_TF32: WIDEN(float, TYPE_F32, float, x);
    default: memcpy(lanes, from, (size_t)count * type_size(type)); return type;
    }
#undef WIDEN
}

// C leaves a float outside an integer's range undefined. Here it gives what x86 gives.
static inline uint64_t truncated(double x) {
    if (x >= 0x1p63 && x < 0x1p64) return (uint64_t)x;
    return (uint64_t)(fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN);
}

// Keeps an inexact result odd, so that a second, coarser rounding gives what one rounding would.
static inline float rounded_to_odd(double x) {
    const float nearest = (float)x;
    if (nearest == x || isnan(x)) return nearest;
    return float_from_bits((float_bits(nearest) - (fabsf(nearest) > fabs(x))) | 1);
}

static bool narrow_to_minifloat(void *to, Type type, const Chunk *lanes, Type lane, int count) {
    float odd[CHUNK];
    if (lane == TYPE_F64) CONVERT_EACH(float, odd, double, lanes, rounded_to_odd(x))
    if (lane == TYPE_I64) CONVERT_EACH(float, odd, int64_t, lanes, rounded_to_odd((double)x))
    if (lane == TYPE_U64) CONVERT_EACH(float, odd, uint64_t, lanes, rounded_to_odd((double)x))
    const float *from = lane == TYPE_F32 ? lanes->f32 : odd;
    FastConversion *convert = fast_conversion(type, TYPE_F32);
    if (convert) return convert(to, from, count);
    switch (type) {
    case TYPE_E4M3: return minifloat_encode_all(FLOAT8_E4M3, to, from, count);
    case TYPE_E5M2: return minifloat_encode_all(FLOAT8_E5M2, to, from, count);
    case TYPE_F16: return minifloat_encode_all(FLOAT16, to, from, count);
    case TYPE_TF32: return minifloat_encode_all(TF32, to, from, count);
    default: return minifloat_encode_all(BFLOAT16, to, from, count);
    }
}

static bool exceeds_float32(const double *values, int count) {
    unsigned overflowed = 0;
    for (int i = 0; i < count; i++) {
        overflowed |= fabsf((float)values[i]) == INFINITY && fabs(values[i]) != INFINITY;
    }
    return overflowed;
}

static bool narrow(void *restrict to, Type type, const Chunk *restrict lanes, Type lane,
                   int count) {
    if (type_is_float(type) && type < TYPE_F32) {
        return narrow_to_minifloat(to, type, lanes, lane, count);
    }
#define NARROW(Lane, integer)                                                                      \
    switch (type) {                                                                                \
    case TYPE_BOOL: CONVERT_EACH(uint8_t, to, Lane, lanes, x != 0) break;                          \
    case TYPE_I8:                                                                                  \
    case TYPE_U8: CONVERT_EACH(uint8_t, to, Lane, lanes, integer) break;                           \
    case TYPE_I16:                                                                                 \
    case TYPE_U16: CONVERT_EACH(uint16_t, to, Lane, lanes, integer) break;                         \
    case TYPE_I32:                                                                                 \
    case TYPE_U32: CONVERT_EACH(uint32_t, to, Lane, lanes, integer) break;                         \
    case TYPE_F32: CONVERT_EACH(float, to, Lane, lanes, x) break;                                  \
    case TYPE_F64: CONVERT_EACH(double, to, Lane, lanes, x) break;                                 \
    default: CONVERT_EACH(uint64_t, to, Lane, lanes, integer) break;                               \
    }
    if (lane == TYPE_F32) NARROW(float, truncated(x))
    if (lane == TYPE_F64) NARROW(double, truncated(x))
    if (lane == TYPE_I64) NARROW(int64_t, x)
    if (lane == TYPE_U64) NARROW(uint64_t, x)
#undef NARROW
    return lane == TYPE_F64 && type == TYPE_F32 && exceeds_float32(lanes->f64, count);
}

// Both lines have one type. Complex ones have one byte order too.
static void move(Line to, Line from, int64_t count) {
    const int size = type_size(to.type);
    const bool swap = to.swapped != from.swapped;
    if (!swap && to.stride == size && from.stride == size) {
        memcpy(to.data, from.data, count * size);
        return;
    }
#define MOVE(Word, reversed)                                                                       \
    for (int64_t i = 0; i < count; i++) {                                                          \
        Word word;                                                                                 \
        memcpy(&word, from.data + i * from.stride, sizeof word);                                   \
        if (swap) word = reversed;                                                                 \
        memcpy(to.data + i * to.stride, &word, sizeof word);                                       \
    }
    if (size == 1) MOVE(uint8_t, (uint8_t)word)
    if (size == 2) MOVE(uint16_t, __builtin_bswap16(word))
    if (size == 4) MOVE(uint32_t, __builtin_bswap32(word))
    if (size == 8) MOVE(uint64_t, __builtin_bswap64(word))
    for (int64_t i = 0; i < count && size == 16; i++)
        memcpy(to.data + i * to.stride, from.data + i * from.stride, 16);
#undef MOVE
}

static FastConversion *direct_conversion(Line to, Type from, Type through) {
    const bool is_direct = (through == from || through == to.type) && line_is_plain(to);
    return is_direct ? fast_conversion(to.type, from) : NULL;
}

static bool convert_chunk(Line to, Line from, Type through, int count) {
    Chunk staged, lanes;
    if (!line_is_plain(from)) {
        move(dense_line(&staged, from.type), from, count);
        from.data = (char *)&staged;
    }
    FastConversion *convert = direct_conversion(to, from.type, through);
    if (convert) return convert(to.data, from.data, count);
    bool overflowed = false;
    Type lane = widen(&lanes, from.data, from.type, count);
    if (through != from.type && through != to.type) {
        overflowed = narrow(&staged, through, &lanes, lane, count);
        lane = widen(&lanes, &staged, through, count);
    }
    if (line_is_plain(to)) return narrow(to.data, to.type, &lanes, lane, count) || overflowed;
    overflowed |= narrow(&staged, to.type, &lanes, lane, count);
    move(to, dense_line(&staged, to.type), count);
    return overflowed;
}

// NOLINTNEXTLINE(misc-no-recursion): the parts are real
static bool convert_to_complex(Line to, Line from, Type through, int64_t count) {
    const bool is_complex = type_is_complex(from.type);
    const bool is_dense = to.stride == type_size(to.type) && from.stride == type_size(from.type);
    to.type = type_part(to.type);
    from.type = type_part(from.type);
    through = type_part(through);
    if (is_complex && is_dense) {
        to.stride /= 2;
        from.stride /= 2;
        return convert_line(to, from, through, 2 * count);
    }
    double zero = 0;
    const bool overflowed = convert_line(to, from, through, count);
    to.data += type_size(to.type);
    from.data += type_size(from.type);
    if (!is_complex) from = (Line){(char *)&zero, 0, to.type, false};
    return convert_line(to, from, through, count) || overflowed;
}

// NOLINTNEXTLINE(misc-no-recursion)
bool convert_line(Line to, Line from, Type through, int64_t count) {
    const bool swaps_parts = type_is_complex(to.type) && to.swapped != from.swapped;
    if (to.type == from.type && through == from.type && !swaps_parts) {
        move(to, from, count);
        return false;
    }
    if (type_is_complex(to.type)) return convert_to_complex(to, from, through, count);
    FastConversion *convert = direct_conversion(to, from.type, through);
    if (convert && line_is_plain(from)) return convert(to.data, from.data, count);
    bool overflowed = false;
    for (int64_t done = 0; done < count; done += CHUNK) {
        overflowed |= convert_chunk(to, from, through, (int)min(CHUNK, count - done));
        to.data += CHUNK * to.stride;
        from.data += CHUNK * from.stride;
    }
    return overflowed;
}

// NOLINTEND(clang-analyzer-core.uninitialized.Assign, clang-analyzer-core.CallAndMessage)
