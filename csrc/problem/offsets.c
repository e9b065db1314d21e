#include "problem/offsets.h"

#include <inttypes.h>

#include "host/convert.h"

int64_t offset_at(const View *offsets, int64_t expert) {
    const int axis = column_axis(offsets);
    int64_t offset = 0;
    convert_line(dense_line(&offset, TYPE_I64),
                 line_from(view_line(offsets, offsets->data, axis), expert), TYPE_I64, 1);
    return offsets->type == TYPE_U64 && offset < 0 ? INT64_MAX : offset;
}

Status check_offsets(const View *offsets, int64_t rows) {
    int64_t begin = 0;
    for (int64_t expert = 0; expert < view_columns(offsets); expert++) {
        const int64_t end = offset_at(offsets, expert);
        if (end > rows) {
            return fail(STATUS_VALUE_ERROR,
                        "offsets[%" PRId64 "] is %" PRId64 ", but x has only %" PRId64 " rows",
                        expert, end, rows);
        }
        if (end < begin) {
            return fail(STATUS_VALUE_ERROR,
                        "offsets[%" PRId64 "] is %" PRId64 ", which is less than %" PRId64
                        "; each is the end of an expert's rows, as cumsum(counts) gives",
                        expert, end, begin);
        }
        begin = end;
    }
    return STATUS_OK;
}
