#include "cpu/quantize.h"

#include "base/integers.h"
#include "base/minifloat.h"
#include "problem/formulas/row_scale.h"

enum { CHUNK = 1024 };

static int read_chunk(float *values, Line from, int64_t start, int64_t count, bool *overflowed) {
    const int length = (int)min(CHUNK, count - start);
    from.data += start * from.stride;
    *overflowed |= convert_line(dense_line(values, TYPE_F32), from, TYPE_F32, length);
    return length;
}

// As integers, magnitudes keep their order, and a NaN is the largest.
static float largest_magnitude(Line from, int64_t count, bool *overflowed) {
    float values[CHUNK];
    int32_t largest = 0;
    for (int64_t start = 0; start < count; start += CHUNK) {
        const int length = read_chunk(values, from, start, count, overflowed);
        for (int i = 0; i < length; i++) {
            const int32_t size = (int32_t)(float_bits(values[i]) & INT32_MAX);
            largest = size > largest ? size : largest;
        }
    }
    return float_from_bits(largest);
}

static float quantize_to_bytes(Line to, Line from, int64_t count, bool *overflowed) {
    const float largest = largest_magnitude(from, count, overflowed);
    const float scale = ROW_SCALE(largest, to.type), inverse = 1 / scale;
    float values[CHUNK];
    for (int64_t start = 0; start < count; start += CHUNK) {
        const int length = read_chunk(values, from, start, count, overflowed);
        for (int i = 0; i < length; i++) values[i] *= inverse;
        if (to.type == TYPE_E4M3) {
            minifloat_encode_all(FLOAT8_E4M3, to.data + start, values, length);
            continue;
        }
        for (int i = 0; i < length; i++)
            to.data[start + i] = (char)float_bits(values[i] + INTEGER_ROUNDER);
    }
    return scale;
}

// Zeros and subnormals have the exponent before the least normal one, and an infinity or a NaN that
// after the largest.
static int largest_exponent(Line from, int64_t count) {
    if (from.type != TYPE_F64)
        return (int)(float_bits(largest_magnitude(from, count, &(bool){false})) >> 23) - 127;
    uint64_t bits[CHUNK];
    int32_t largest = 0;
    for (int64_t start = 0; start < count; start += CHUNK, from.data += CHUNK * from.stride) {
        const int64_t length = min(CHUNK, count - start);
        convert_line(dense_line(bits, TYPE_F64), from, TYPE_F64, length);
        for (int64_t i = 0; i < length; i++) {
            const int32_t exponent = (int32_t)(bits[i] >> 52 & 0x7FF);
            largest = exponent > largest ? exponent : largest;
        }
    }
    return largest - 1023;
}

static double scale_by_power_of_two(Line to, Line from, int64_t count) {
    const Type type = from.type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
    const double scale = ldexp(1, row_shift(largest_exponent(from, count), to.type, type));
    union {
        float f32[CHUNK];
        double f64[CHUNK];
    } values;
    for (int64_t start = 0; start < count; start += CHUNK) {
        const int64_t length = min(CHUNK, count - start);
        convert_line(dense_line(&values, type), from, type, length);
        for (int64_t i = 0; i < length && type == TYPE_F32; i++)
            values.f32[i] *= (float)(1 / scale);
        for (int64_t i = 0; i < length && type == TYPE_F64; i++) values.f64[i] *= 1 / scale;
        convert_line(to, dense_line(&values, type), to.type, length);
        from.data += length * from.stride;
        to.data += length * to.stride;
    }
    return scale;
}

bool quantize_row(Line to, Line from, int64_t count, Line scale) {
    bool overflowed = false;
    const double value = type_size(to.type) == 1 ? quantize_to_bytes(to, from, count, &overflowed)
                                                 : scale_by_power_of_two(to, from, count);
    if (scale.type == TYPE_F32) *(float *)scale.data = (float)value;
    if (scale.type == TYPE_F64) *(double *)scale.data = value;
    return overflowed;
}
