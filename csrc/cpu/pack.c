#include "cpu/pack.h"

#include <string.h>

#include "core/convert.h"
#include "core/integers.h"

static bool pack_along_k(const Packing *packing, char *to, char *from, int extent, int depth) {
    const View *view = packing->view;
    const int64_t size = type_size(packing->packed_type);
    const int width = packing->panel_width;
    bool overflowed = false;
    for (int i = 0; i < extent; i++) {
        const int64_t first = (int64_t)(i - i % width) * depth + i % width;
        const Line lane = {to + first * size, width * size, packing->packed_type, false};
        char *source = from + i * view->strides[packing->extent_axis];
        overflowed |= convert_line(lane, view_line(view, source, packing->k_axis),
                                   packing->value_type, depth);
    }
    return overflowed;
}

static bool pack_across_k(const Packing *packing, char *to, char *from, int extent, int depth) {
    const View *view = packing->view;
    const int64_t size = type_size(packing->packed_type);
    const int width = packing->panel_width;
    _Alignas(double) char line[MAX_PACKED_EXTENT * sizeof(double)];
    bool overflowed = false;
    for (int64_t k = 0; k < depth; k++) {
        char *source = from + k * view->strides[packing->k_axis];
        overflowed |= convert_line(dense_line(line, packing->packed_type),
                                   view_line(view, source, packing->extent_axis),
                                   packing->value_type, extent);
        for (int64_t i = 0; i < extent; i += width) {
            memcpy(to + (i * depth + k * width) * size, line + i * size,
                   smaller(width, extent - i) * size);
        }
    }
    return overflowed;
}

bool cpu_pack(const Packing *packing, char *to, char *from, int extent, int depth) {
    const int width = packing->panel_width;
    const int64_t panel_bytes = (int64_t)width * depth * type_size(packing->packed_type);
    if (extent % width) memset(to + extent / width * panel_bytes, 0, panel_bytes);

    const int64_t *strides = packing->view->strides;
    const bool k_is_faster = extent < width || magnitude(strides[packing->k_axis]) <=
                                                   magnitude(strides[packing->extent_axis]);
    return (k_is_faster && depth > 1 ? pack_along_k : pack_across_k)(packing, to, from, extent,
                                                                     depth);
}
