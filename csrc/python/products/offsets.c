#include "python/products/offsets.h"

#include "problem/offsets.h"

Status call_describe_offsets(Call *call, RaggedAxis axis) {
    enum { MOST_EXPERTS = 1 << 24 };
    Problem *p = &call->problem;
    View *offsets = &p->views[ROLE_OFFSETS];
    TRY(describe_array(call->arrays[ROLE_OFFSETS], "offsets", offsets));
    // An empty list has no type.
    if (view_size(offsets) > 0 && (!type_is_integer(offsets->type) || offsets->type == TYPE_BOOL))
        return fail(STATUS_TYPE_ERROR, "offsets is %s, but it must be an integer type",
                    type_name(offsets->type));
    if (offsets->rank != 1 || (axis == RAGGED_ROWS && offsets->shape[0] != p->b.shape[0])) {
        return fail(STATUS_VALUE_ERROR,
                    "offsets is %s, but it must be (%lld,): where each expert's rows end, with no "
                    "leading 0",
                    view_shape_text(offsets).text, (long long)p->b.shape[0]);
    }
    if (offsets->shape[0] > MOST_EXPERTS)
        return fail(STATUS_VALUE_ERROR, "there can be at most %d experts", MOST_EXPERTS);
    view_insert_axis(offsets, 0);
    view_insert_axis(offsets, 0);
    p->ragged.axis = axis;
    if (offsets->device != HOST) return STATUS_OK;
    return check_offsets(offsets, p->a.shape[axis == RAGGED_K]);
}
