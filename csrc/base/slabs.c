#include "base/slabs.h"

#include "base/integers.h"

// Slabs that start at multiples of this stay aligned, also when they are transposed.
enum { PREFERRED_UNIT = 128 };

void slabs_cut(Slabs *slabs, const View *lead, const View *other, int64_t most_elements) {
    view_copy(&slabs->lead, lead);
    view_copy(&slabs->other, other);
    views_simplify(&slabs->lead, &slabs->other);
    const int64_t *shape = slabs->lead.shape;
    int axis = slabs->lead.rank - 1;
    int64_t length = max(most_elements, 1);
    for (; axis > 0 && length >= shape[axis]; axis--) length /= shape[axis];
    if (length < shape[axis] && length > PREFERRED_UNIT) length -= length % PREFERRED_UNIT;
    slabs->axis = axis;
    slabs->length = length;
    slabs->along_axis = ceil_div(shape[axis], length);
    slabs->count = view_count(&slabs->lead, axis) * slabs->along_axis;
}

static void get(const Slabs *slabs, int64_t index, const View *whole, View *slab) {
    const int axis = slabs->axis;
    const int64_t start = index % slabs->along_axis * slabs->length;
    view_copy(slab, whole);
    slab->data = view_address(whole, axis, index / slabs->along_axis);
    for (int outer = 0; outer < axis; outer++) slab->shape[outer] = 1;
    view_narrow(slab, axis, start, min(slabs->length, whole->shape[axis] - start));
}

void slabs_get(const Slabs *slabs, int64_t index, View *lead, View *other) {
    get(slabs, index, &slabs->lead, lead);
    get(slabs, index, &slabs->other, other);
}
