#include "cpu/row_scale.h"

#include "cpu/quantize.h"
#include "problem/formulas/quantization.h"
#include "problem/formulas/row_scale.h"

enum { CHUNK = 1024 };

// Zeros and subnormals have the exponent before the least normal one, and an infinity or a NaN that
// after the largest.
static int largest_exponent(Line from, int64_t count) {
    int32_t largest = 0;
    if (from.type != TYPE_F64) {
        float values[CHUNK];
        for (int64_t start = 0; start < count; start += CHUNK) {
            const int64_t length = min(CHUNK, count - start);
            convert_line(dense_line(values, TYPE_F32), line_from(from, start), TYPE_F32, length);
            largest = largest_magnitude(values, length, largest);
        }
        return (largest >> 23) - 127;
    }
    uint64_t bits[CHUNK];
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

static bool quantize_alone(const QuantizedLine *to, Line from, int64_t count) {
    memset(to->scales.data, 0, ceil_div(count, to->format.depth) * sizeof(float));
    const bool overflowed = raise_scales(to, from, count);
    quantize_line(to, from, count);
    return overflowed;
}

bool scale_row(Line to, Line from, int64_t count, Line scale) {
    if (type_size(to.type) == 1)
        return quantize_alone(&(QuantizedLine){to, scale, .format = {to.type, 1, count}}, from,
                              count);
    const double value = scale_by_power_of_two(to, from, count);
    if (scale.type == TYPE_F32) *(float *)scale.data = (float)value;
    if (scale.type == TYPE_F64) *(double *)scale.data = value;
    return false;
}

// A group's values wait in the last quarter of its own place, and are read before they are covered.
bool round_through_groups(Line to, Line from, int64_t count, Format format) {
    bool overflowed = false;
    for (int64_t start = 0; start < count; start += format.depth) {
        const int64_t length = min(format.depth, count - start);
        const Line place = line_from(to, start);
        float scale = 0;
        const QuantizedLine group = {dense_line(place.data + 3 * length, format.type),
                                     dense_line(&scale, TYPE_F32), .format = format};
        overflowed |= quantize_alone(&group, line_from(from, start), length);
        dequantize_line(place, &group, to.type, 0, length);
    }
    return overflowed;
}
