#include "base/view.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/integers.h"

int64_t view_count(const View *view, int axes) {
    int64_t count = 1;
    for (int axis = 0; axis < axes; axis++) count = saturating_product(count, view->shape[axis]);
    return count;
}

char *view_address(const View *view, int axes, int64_t index) {
    int64_t offset = 0;
    for (int axis = axes - 1; axis >= 0; axis--) {
        offset += index % view->shape[axis] * view->strides[axis];
        index /= view->shape[axis];
    }
    return view->data + offset;
}

int64_t view_span(const View *view) {
    int64_t span = type_size(view->type);
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 0) return 0;
        span += saturating_product(view->shape[axis] - 1, magnitude(view->strides[axis]));
    }
    return span;
}

uintptr_t view_lowest_address(const View *view) {
    uintptr_t address = (uintptr_t)view->data;
    for (int axis = 0; axis < view->rank; axis++) {
        address += (view->shape[axis] - 1) * min(view->strides[axis], 0);
    }
    return address;
}

// An empty axis counts as one element, because the other axes are still multiplied together.
static bool is_too_large(const View *view) {
    int64_t bytes = type_size(view->type);
    for (int axis = 0; axis < view->rank; axis++) {
        bytes = saturating_product(bytes, max(view->shape[axis], 1));
    }
    return bytes == IMPOSSIBLE_SIZE;
}

static Status fail_on_size(Status status, const View *view, const char *name) {
    return fail(status, "%s is too large: %s of %s reaches the limit of 2**57 bytes", name,
                view_shape_text(view).text, type_name(view->type));
}

Status view_admit_new(const View *view, const char *name) {
    return is_too_large(view) ? fail_on_size(STATUS_OUT_OF_MEMORY, view, name) : STATUS_OK;
}

Status view_admit(View *view, const char *name) {
    if (is_too_large(view)) return fail_on_size(STATUS_VALUE_ERROR, view, name);
    int64_t span = type_size(view->type);
    for (int axis = 0; axis < view->rank; axis++) {
        const int64_t step = magnitude(max(view->strides[axis], -IMPOSSIBLE_SIZE));
        if (view->shape[axis] > 1) span += saturating_product(view->shape[axis] - 1, step);
        if (span >= IMPOSSIBLE_SIZE) {
            return fail(STATUS_VALUE_ERROR, "%s has strides that span more than any memory", name);
        }
        if (step >= IMPOSSIBLE_SIZE) view->strides[axis] = 0;
    }
    return STATUS_OK;
}

bool view_is_broadcast(const View *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] > 1 && view->strides[axis] == 0) return true;
    }
    return false;
}

int view_fastest_matrix_axis(const View *view) {
    const int rows = row_axis(view);
    const int columns = column_axis(view);
    if (view->shape[rows] == 1 || view->strides[rows] == 0) return columns;
    if (view->shape[columns] == 1 || view->strides[columns] == 0) return rows;
    return magnitude(view->strides[rows]) < magnitude(view->strides[columns]) ? rows : columns;
}

bool views_overlap(const View *x, const View *y) {
    if (x->device != y->device || !x->data || !y->data) return false;
    if (x->in_workspace || y->in_workspace) return false;
    const uintptr_t x_low = view_lowest_address(x);
    const uintptr_t y_low = view_lowest_address(y);
    return x_low < y_low + view_span(y) && y_low < x_low + view_span(x);
}

bool views_coincide(const View *x, const View *y) {
    for (int axis = 0; axis < x->rank; axis++) {
        if (x->shape[axis] > 1 && x->strides[axis] != y->strides[axis]) return false;
    }
    return x->data == y->data && type_size(x->type) == type_size(y->type);
}

void view_swap_axes(View *view, int first, int second) {
    const int64_t length = view->shape[first];
    const int64_t stride = view->strides[first];
    view->shape[first] = view->shape[second];
    view->strides[first] = view->strides[second];
    view->shape[second] = length;
    view->strides[second] = stride;
}

void view_insert_axis(View *view, int axis) {
    view->shape[view->rank] = 1;
    view->strides[view->rank] = 0;
    for (int at = view->rank++; at > axis; at--) view_swap_axes(view, at, at - 1);
}

void view_add_axis_of_parts(View *view) {
    view->type = type_part(view->type);
    view_insert_axis(view, view->rank);
    view->shape[view->rank - 1] = 2;
    view->strides[view->rank - 1] = type_size(view->type);
}

void view_remove_axis(View *view, int axis) {
    view->rank--;
    for (int at = axis; at < view->rank; at++) view_swap_axes(view, at, at + 1);
}

void view_mark_unread(View *view) {
    view->data = 0;
    view->in_workspace = false;
    for (int axis = 0; axis < view->rank; axis++) view->strides[axis] = 0;
}

void view_collapse(View *view) {
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->strides[axis] == 0) view->shape[axis] = min(view->shape[axis], 1);
    }
}

bool view_broadcast(View *view, const View *target) {
    if (view->rank > target->rank) return false;
    while (view->rank < target->rank) view_insert_axis(view, 0);
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == target->shape[axis]) continue;
        if (view->shape[axis] != 1) return false;
        view->shape[axis] = target->shape[axis];
        view->strides[axis] = 0;
    }
    return true;
}

// A stable sort, so that axes with no say in the order stay in C order.
static void order_axes_slowest_first(const View *view, int order[]) {
    for (int axis = 0; axis < view->rank; axis++) {
        order[axis] = axis;
        if (view->shape[axis] <= 1 || view->strides[axis] == 0) continue;
        int place = axis;
        for (int at = axis - 1; at >= 0; at--) {
            const int64_t stride = magnitude(view->strides[order[at]]);
            if (view->shape[order[at]] <= 1 || stride == 0) continue;
            if (stride >= magnitude(view->strides[axis])) break;
            place = at;
        }
        for (int at = axis; at > place; at--) order[at] = order[at - 1];
        order[place] = axis;
    }
}

static int64_t lay_out_in_order(View *view, const int order[]) {
    int64_t bytes = type_size(view->type);
    for (int at = view->rank - 1; at >= 0; at--) {
        view->strides[order[at]] = bytes;
        bytes = saturating_product(bytes, max(view->shape[order[at]], 1));
    }
    return view_size(view) == 0 ? 0 : bytes;
}

int64_t view_lay_out(View *view) {
    int order[MAX_RANK];
    for (int axis = 0; axis < view->rank; axis++) order[axis] = axis;
    return lay_out_in_order(view, order);
}

int64_t view_lay_out_like(View *view, const View *model) {
    int order[MAX_RANK] = {0};
    order_axes_slowest_first(model, order);
    return lay_out_in_order(view, order);
}

static bool continues_previous_axis(View *const views[], int count, int axis) {
    for (int i = 0; i < count; i++) {
        const View *view = views[i];
        if (view->strides[axis - 1] != view->strides[axis] * view->shape[axis]) return false;
    }
    return true;
}

int views_merge_axes(View *const views[], int count, int axes) {
    for (int axis = 0; axis < axes;) {
        if (views[0]->shape[axis] == 1) {
            for (int i = 0; i < count; i++) view_remove_axis(views[i], axis);
            axes--;
        } else if (axis > 0 && continues_previous_axis(views, count, axis)) {
            for (int i = 0; i < count; i++) {
                views[i]->shape[axis] *= views[i]->shape[axis - 1];
                view_remove_axis(views[i], axis - 1);
            }
            axes--;
        } else {
            axis++;
        }
    }
    return axes;
}

static void permute(View *view, const int order[]) {
    const View before = *view;
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = before.shape[order[axis]];
        view->strides[axis] = before.strides[order[axis]];
    }
}

void views_simplify(View *lead, View *other) {
    int order[MAX_RANK] = {0};
    order_axes_slowest_first(lead, order);
    permute(lead, order);
    permute(other, order);
    if (views_merge_axes((View *[]){lead, other}, 2, lead->rank) > 0) return;
    view_insert_axis(lead, 0);
    view_insert_axis(other, 0);
    lead->strides[0] = type_size(lead->type);
    other->strides[0] = type_size(other->type);
}

ShapeText view_shape_text(const View *view) {
    enum { LONGEST_ENTRY = 32 };
    ShapeText shape = {"("};
    size_t used = 1;
    int axis = 0;
    for (; axis < view->rank && used + LONGEST_ENTRY < sizeof shape.text; axis++) {
        used += snprintf(shape.text + used, sizeof shape.text - used, "%s%" PRId64,
                         axis ? ", " : "", view->shape[axis]);
    }
    const char *end = view->rank == 1 ? ",)" : ")";
    snprintf(shape.text + used, sizeof shape.text - used, "%s", axis < view->rank ? ", ...)" : end);
    return shape;
}
