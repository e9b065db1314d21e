#include "cpu/quantize.h"

#include "base/minifloat.h"
#include "host/tasks.h"
#include "problem/formulas/quantization.h"

enum { CHUNK = 1024 };

static float number_of_group(Line line, int64_t group, float if_absent) {
    if (!line.data) return if_absent;
    const Line own = line_from(line, group);
    float value = 0;
    if (own.type == TYPE_F32 && !own.swapped) {
        memcpy(&value, own.data, sizeof value);
    } else if (own.type == TYPE_I8) {
        value = *(const int8_t *)own.data;
    } else {
        convert_line(dense_line(&value, TYPE_F32), own, TYPE_F32, 1);
    }
    return value;
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): it takes a run's bounds to be negative

// The part of a chunk that lies in one group.
typedef struct {
    int64_t group, first, end;
} GroupRun;

#define FOR_EACH_GROUP_RUN(part, start, length, depth)                                             \
    for (GroupRun part = {(start) / (depth), 0, min((depth) - (start) % (depth), length)};         \
         (part).first < (length);                                                                  \
         (part) = (GroupRun){(part).group + 1, (part).end, min((part).end + (depth), length)})

int32_t largest_magnitude(const float *values, int64_t count, int32_t least) {
    for (int64_t i = 0; i < count; i++) {
        const int32_t size = magnitude_bits(values[i]);
        least = size > least ? size : least;
    }
    return least;
}

bool raise_scales(const QuantizedLine *to, Line from, int64_t count) {
    bool overflowed = false;
    float values[CHUNK];
    for (int64_t start = 0; start < count; start += CHUNK) {
        const int64_t length = min(CHUNK, count - start);
        overflowed |=
            convert_line(dense_line(values, TYPE_F32), line_from(from, start), TYPE_F32, length);
        FOR_EACH_GROUP_RUN (part, start, length, to->format.depth) {
            const int32_t largest =
                largest_magnitude(values + part.first, part.end - part.first, 0);
            const int32_t needed = magnitude_bits(quantization_scale(largest, to->format.type));
            _Atomic int32_t *scale = (_Atomic int32_t *)line_from(to->scales, part.group).data;
            int32_t found = *scale;
            while (found < needed && !atomic_compare_exchange_weak(scale, &found, needed)) continue;
        }
    }
    return overflowed;
}

static void pack_int4(char *to, const uint8_t *bytes, int64_t count) {
    for (int64_t first = 0; first < count; first += INT4_BLOCK, to += INT4_BLOCK_BYTES) {
        uint32_t words[INT4_BLOCK_WORDS] = {0};
#pragma GCC unroll 32
        for (int i = 0; i < INT4_BLOCK; i++) put_int4(words, i, bytes[first + i]);
        memcpy(to, words, sizeof words);
    }
}

void quantize_line(const QuantizedLine *to, Line from, int64_t count) {
    const Type type = to->format.type;
    float values[CHUNK];
    uint8_t unpacked[CHUNK];
    for (int64_t start = 0; start < count; start += CHUNK) {
        const int64_t length = min(CHUNK, count - start);
        char *stored = to->values.data + stored_bytes(type, start);
        uint8_t *bytes = type == TYPE_I4 ? unpacked : (uint8_t *)stored;
        convert_line(dense_line(values, TYPE_F32), line_from(from, start), TYPE_F32, length);
        FOR_EACH_GROUP_RUN (part, start, length, to->format.depth) {
            const float scale = number_of_group(to->scales, part.group, 1);
            for (int64_t i = part.first; i < part.end; i++) values[i] /= scale;
        }
        if (type == TYPE_E4M3) minifloat_encode_all(FLOAT8_E4M3, bytes, values, length);
        for (int64_t i = 0; i < length && type != TYPE_E4M3; i++)
            bytes[i] = nearest_byte(values[i]);
        if (type != TYPE_I4) continue;
        memset(unpacked + length, 0, round_up(length, INT4_BLOCK) - length);
        pack_int4(stored, unpacked, length);
    }
}

static void unpack_int4(float *values, Line from, int64_t count) {
    uint32_t words[CHUNK / INT4_BLOCK][INT4_BLOCK_WORDS];
    convert_line(dense_line(words, TYPE_U8), from, TYPE_U8, stored_bytes(TYPE_I4, count));
    for (int64_t block = 0; block * INT4_BLOCK < count; block++, values += INT4_BLOCK) {
#pragma GCC unroll 32
        for (int i = 0; i < INT4_BLOCK; i++) values[i] = (float)int4_at(words[block], i);
    }
}

void dequantize_line(Line to, const QuantizedLine *from, Type through, int64_t start,
                     int64_t count) {
    const Type type = from->format.type;
    float values[CHUNK];
    for (int64_t done = 0; done < count; done += CHUNK, start += CHUNK) {
        const int64_t length = min(CHUNK, count - done);
        const Line stored = line_from(from->values, stored_bytes(type, start));
        if (type == TYPE_I4) unpack_int4(values, stored, length);
        if (type != TYPE_I4) convert_line(dense_line(values, TYPE_F32), stored, TYPE_F32, length);
        FOR_EACH_GROUP_RUN (part, start, length, from->format.depth) {
            const float zero = number_of_group(from->zeros, part.group, 0),
                        scale = number_of_group(from->scales, part.group, 1);
            for (int64_t i = part.first; i < part.end; i++)
                values[i] = dequantized(values[i], zero, scale);
        }
        convert_line(line_from(to, done), dense_line(values, TYPE_F32), through, length);
    }
}

// NOLINTEND(clang-analyzer-security.ArrayBound)

typedef void LineAction(const QuantizedLine *quantized, Line floats, int64_t count);

typedef struct {
    const QuantizedView *quantized;
    const View *floats;
    LineAction *act;
    int64_t count, per_task;
} Lines;

static Line line_in(const View *view, int64_t matrix, int64_t row) {
    if (!view) return (Line){0};
    char *first = view_address(view, row_axis(view), matrix);
    return view_line(view, first + row * view->strides[row_axis(view)], column_axis(view));
}

static void act_on_some(void *context, int64_t task, int seat) {
    (void)seat;
    const Lines *lines = context;
    const QuantizedView *array = lines->quantized;
    const int64_t rows = view_rows(lines->floats),
                  end = min((task + 1) * lines->per_task, lines->count);
    for (int64_t line = task * lines->per_task; line < end; line++) {
        const int64_t matrix = line / rows, row = line % rows, group = row / array->format.lines;
        const QuantizedLine own = {line_in(array->values, matrix, row),
                                   line_in(array->scales, matrix, group),
                                   line_in(array->zeros, matrix, group), array->format};
        lines->act(&own, line_in(lines->floats, matrix, row), view_columns(lines->floats));
    }
}

static Status act_on_lines(LineAction *act, const QuantizedView *quantized, const View *floats,
                           Run *run) {
    Lines lines = {quantized, floats, act, view_count(floats, column_axis(floats)),
                   ceil_div(TASK_ELEMENTS, view_columns(floats))};
    return run_tasks(run, ceil_div(lines.count, lines.per_task), act_on_some, &lines);
}

static void measure(const QuantizedLine *to, Line from, int64_t count) {
    raise_scales(to, from, count); // an overflow shows in the scale
}

static void restore(const QuantizedLine *from, Line to, int64_t count) {
    dequantize_line(to, from, to.type, 0, count);
}

Status cpu_quantize(const QuantizedView *to, const View *from, Run *run) {
    if (to->scales) {
        memset(to->scales->data, 0, view_span(to->scales));
        TRY(act_on_lines(measure, to, from, run));
    }
    return act_on_lines(quantize_line, to, from, run);
}

Status cpu_dequantize(const View *to, const QuantizedView *from, Run *run) {
    return act_on_lines(restore, from, to, run);
}
