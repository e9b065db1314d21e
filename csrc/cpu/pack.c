#include "cpu/pack.h"

#include "base/integers.h"
#include "cpu/kernels/tile.h"
#include "host/convert.h"

enum { RUN_BYTES = 16, LINES_AHEAD = 4, BYTES_AHEAD = 4096, SHORTEST_LINE = 16 };

DEFINE_VECTOR(Words, uint32_t, RUN_BYTES);
DEFINE_VECTOR(Longs, uint64_t, RUN_BYTES);

bool operand_is_native(const Operand *operand, Type type) {
    const View *view = operand->view;
    int64_t offsets = (intptr_t)view->data;
    for (int axis = 0; axis < view->rank; axis++) offsets |= view->strides[axis];
    return view->type == type && operand->value_type == type && !view->swapped &&
           (offsets & (type_size(type_part(type)) - 1)) == 0;
}

bool operand_runs_along_k(const Operand *operand) {
    return operand->extent_stride == 0 ||
           (operand->k_stride != 0 &&
            magnitude(operand->k_stride) <= magnitude(operand->extent_stride));
}

static Line column_of(const Problem *p, Role role, int64_t column) {
    const View *view = &p->views[role];
    if (!problem_reads(p, role)) return (Line){0};
    return view_line(view, view->data + column * view->strides[column_axis(view)], row_axis(view));
}

QuantizedLine weight_line(const Problem *p, int64_t output) {
    const int64_t group = output / p->format.lines;
    return (QuantizedLine){column_of(p, ROLE_B, output), column_of(p, ROLE_GROUP_SCALE, group),
                           column_of(p, ROLE_GROUP_ZERO, group), p->format};
}

static Line line_at(const Operand *operand, char *from, int64_t stride) {
    return (Line){from, stride, operand->view->type, operand->view->swapped};
}

// Lines are too short, and too far apart, for the hardware to see them coming.
static void prefetch_line(const Operand *operand, const char *from, int64_t stride, int count) {
    if (stride != type_size(operand->view->type) || operand->grouped) return;
    for (int64_t byte = 0; byte < count * stride; byte += CACHE_LINE)
        __builtin_prefetch(from + byte);
}

static bool convert_padded(const Operand *operand, char *to, Line from, int count, int64_t bytes) {
    const int64_t used = (int64_t)count * type_size(operand->packed_type);
    if (bytes > used) memset(to + used, 0, bytes - used);
    const Line packed = dense_line(to, operand->packed_type);
    if (!operand->grouped) return convert_line(packed, from, operand->value_type, count);
    const int64_t index = from.data - operand->view->data, depth = problem_k(operand->grouped);
    const QuantizedLine line = weight_line(operand->grouped, index / depth);
    dequantize_line(packed, &line, operand->value_type, index % depth, count);
    return false;
}

static int64_t bytes_of_words(const Operand *operand, int depth) {
    return round_up((int64_t)depth * type_size(operand->packed_type), sizeof(uint32_t));
}

bool pack_rows(const Operand *operand, char *to, int64_t pitch, char *from, int extent, int depth) {
    const int64_t bytes = bytes_of_words(operand, depth);
    bool overflowed = false;
    for (int i = 0; i < extent; i++, to += pitch, from += operand->extent_stride) {
        overflowed |=
            convert_padded(operand, to, line_at(operand, from, operand->k_stride), depth, bytes);
    }
    return overflowed;
}

typedef struct {
    _Alignas(CACHE_LINE) char lines[RUN_BYTES / sizeof(uint32_t)][STEP_WORDS * RUN_BYTES];
} Strip;

// Writes word k of each of the strip's lines to `to + k * stride`, in whole squares.
static void transpose_strip(char *to, int64_t stride, const Strip *strip, int64_t bytes, int word) {
    for (int64_t at = 0; at < bytes && word == 4; at += RUN_BYTES, to += 4 * stride) {
        Words x[4];
        FOR_EACH (i, 4) x[i] = *(const Words *)&strip->lines[i][at];
        const Longs pairs[] = {(Longs)(Words){x[0][0], x[1][0], x[0][1], x[1][1]},
                               (Longs)(Words){x[0][2], x[1][2], x[0][3], x[1][3]},
                               (Longs)(Words){x[2][0], x[3][0], x[2][1], x[3][1]},
                               (Longs)(Words){x[2][2], x[3][2], x[2][3], x[3][3]}};
        FOR_EACH (i, 4)
            *(Longs *)(to + i * stride) = (Longs){pairs[i / 2][i % 2], pairs[i / 2 + 2][i % 2]};
    }
    for (int64_t at = 0; at < bytes && word == 8; at += RUN_BYTES, to += 2 * stride) {
        const Longs x = *(const Longs *)&strip->lines[0][at],
                    y = *(const Longs *)&strip->lines[1][at];
        FOR_EACH (i, 2) *(Longs *)(to + i * stride) = (Longs){x[i], y[i]};
    }
    for (int64_t at = 0; at < bytes && word == RUN_BYTES; at += RUN_BYTES, to += stride)
        *(Longs *)to = *(const Longs *)&strip->lines[0][at];
}

static bool pack_along_k(const Operand *operand, char *to, int64_t pitch, int width, char *from,
                         int extent, int depth) {
    const int word = word_bytes(operand->packed_type), lanes = RUN_BYTES / word;
    const int64_t bytes = round_up(bytes_of_words(operand, depth), RUN_BYTES);
    Strip strip;
    bool overflowed = false;
    for (int first = 0; first < round_up(extent, width); first += lanes) {
        for (int i = first; i < first + lanes; i++) {
            char *line = from + min(i, extent - 1) * operand->extent_stride;
            if (i + LINES_AHEAD < extent)
                prefetch_line(operand, line + LINES_AHEAD * operand->extent_stride,
                              operand->k_stride, depth);
            overflowed |= convert_padded(operand, strip.lines[i - first],
                                         line_at(operand, line, operand->k_stride),
                                         i < extent ? depth : 0, bytes);
        }
        transpose_strip(to + first / width * pitch + (int64_t)(first % width) * word,
                        (int64_t)width * word, &strip, bytes, word);
    }
    return overflowed;
}

typedef struct {
    _Alignas(CACHE_LINE) char bytes[MAX_PACKED_EXTENT * sizeof(uint64_t) + RUN_BYTES];
} LongLine;

// Makes words of the `group` lines that follow each other in `lines`.
static void interleave(LongLine *restrict words, const LongLine *restrict lines, int group,
                       int64_t count) {
    const uint8_t *bytes = (const uint8_t *)lines->bytes;
    const uint16_t *halves = (const uint16_t *)lines->bytes;
    for (int64_t i = 0; i < count && group == 2; i++) {
        FOR_EACH (j, 2) ((uint16_t *)words->bytes)[2 * i + j] = halves[j * count + i];
    }
    for (int64_t i = 0; i < count && group == 4; i++) {
        FOR_EACH (j, 4) ((uint8_t *)words->bytes)[4 * i + j] = bytes[j * count + i];
    }
}

static bool pack_across_k(const Operand *operand, char *to, int64_t pitch, int width, char *from,
                          int extent, int depth) {
    const int64_t size = type_size(operand->packed_type), word = word_bytes(operand->packed_type);
    const int group = (int)(word / size);
    const int64_t padded = round_up(extent, width), piece = width * word;
    const bool is_ready = group == 1 && piece % RUN_BYTES == 0 && operand->extent_stride == size &&
                          operand_is_native(operand, operand->packed_type);
    const int64_t ahead = max(LINES_AHEAD, BYTES_AHEAD / (extent * size));
    LongLine lines, interleaved;
    bool overflowed = false;
    for (int first = 0; first < depth; first += group, to += piece) {
        for (int k = first; k < first + group; k++) {
            char *line = from + min(k, depth - 1) * operand->k_stride;
            if (k + ahead < depth)
                prefetch_line(operand, line + ahead * operand->k_stride, operand->extent_stride,
                              extent);
            if (is_ready) break;
            overflowed |= convert_padded(operand, lines.bytes + (k - first) * padded * size,
                                         line_at(operand, line, operand->extent_stride),
                                         k < depth ? extent : 0, padded * size);
        }
        if (group > 1) interleave(&interleaved, &lines, group, padded);
        const char *words = is_ready    ? from + first * operand->k_stride
                            : group > 1 ? interleaved.bytes
                                        : lines.bytes;
        char *panel = to;
        for (int64_t done = 0; done < padded; done += width, panel += pitch, words += piece) {
            if (is_ready && done + width > extent) {
                memset(panel, 0, piece);
                memcpy(panel, words, (extent - done) * word);
                break;
            }
            // What runs past the piece is overwritten by the next.
            for (int64_t at = 0; at < piece; at += RUN_BYTES) {
                *(Words *)(panel + at) = *(const Words *)(words + at);
                __asm__(""); // or this becomes a call of memcpy
            }
        }
    }
    return overflowed;
}

bool pack_panels(const Operand *operand, char *to, int64_t pitch, int width, char *from, int extent,
                 int depth) {
    // Gathering a long line is quicker than a call for each of many short ones.
    const bool lines_are_short = depth < SHORTEST_LINE && extent > depth && !operand->grouped;
    const bool along_k = operand_runs_along_k(operand) && !lines_are_short;
    return (along_k ? pack_along_k : pack_across_k)(operand, to, pitch, width, from, extent, depth);
}
