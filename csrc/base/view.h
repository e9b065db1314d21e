// A strided array in host or device memory. It owns nothing.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/status.h"
#include "base/types.h"

enum {
    MAX_RANK = 64, // NumPy's limit
    HOST = -1,     // in place of a GPU's index
};

typedef struct {
    char *data;
    Type type;
    int device;
    bool swapped;      // the bytes of each element are in the other order (host only)
    bool in_workspace; // `data` is still an offset into a plan's workspace
    bool is_staged;    // a plan's copy, whose values have been rounded as the product demands
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK]; // in bytes; zero along a broadcast axis
} View;

// Assignment would copy all MAX_RANK axes, which shows in a tiny product's time.
static inline void view_copy(View *to, const View *from) {
    memcpy(to, from, offsetof(View, shape));
    for (int axis = 0; axis < from->rank; axis++) {
        to->shape[axis] = from->shape[axis];
        to->strides[axis] = from->strides[axis];
    }
}

// The last two axes of a view are its matrix.
static inline int row_axis(const View *view) {
    if (view->rank < 2 || view->rank > MAX_RANK) __builtin_unreachable();
    return view->rank - 2;
}
static inline int column_axis(const View *view) { return row_axis(view) + 1; }
static inline int64_t view_rows(const View *view) { return view->shape[row_axis(view)]; }
static inline int64_t view_columns(const View *view) { return view->shape[column_axis(view)]; }

// The number of positions along the first `axes` axes.
int64_t view_count(const View *view, int axes);
static inline int64_t view_size(const View *view) { return view_count(view, view->rank); }

// The address of position number `index`, counted in C order over the first `axes` axes.
char *view_address(const View *view, int axes, int64_t index);

// The bytes from the lowest address to the highest, gaps included.
int64_t view_span(const View *view);

// The address of its lowest byte. It must not be empty.
uintptr_t view_lowest_address(const View *view);

// Every array from outside passes one of these, so that later sums and products of its lengths and
// strides cannot overflow. The first is for one that exists, and zeroes a wild stride that is never
// taken. The second is for one that is to be allocated, and reads only its type and shape.
Status view_admit(View *view, const char *name);
Status view_admit_new(const View *view, const char *name);

bool view_is_broadcast(const View *view);

// The one of its last two axes that is cheapest to walk. One that holds a single value does not
// count.
int view_fastest_matrix_axis(const View *view);

// May err towards true: it compares address ranges.
bool views_overlap(const View *x, const View *y);

// Whether two views of one shape name the same element at every position.
bool views_coincide(const View *x, const View *y);

void view_swap_axes(View *view, int first, int second);
void view_insert_axis(View *view, int axis); // of length one
void view_remove_axis(View *view, int axis);

// Makes a complex view one of real numbers, with a last axis of two.
void view_add_axis_of_parts(View *view);

static inline void view_copy_transposed(View *to, const View *from) {
    view_copy(to, from);
    view_swap_axes(to, row_axis(to), column_axis(to));
}

static inline void view_narrow(View *view, int axis, int64_t start, int64_t length) {
    view->data += start * view->strides[axis];
    view->shape[axis] = length;
}

// Turns an offset into an address, if the view is in the workspace on `device`.
static inline void view_bind(View *view, int device, char *workspace) {
    if (!view->in_workspace || view->device != device) return;
    // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): a workspace that is used exists
    view->data = workspace + (intptr_t)view->data;
    view->in_workspace = false;
}

// Leaves it a shape, but no memory.
void view_mark_unread(View *view);

// Shortens each broadcast axis to one element.
void view_collapse(View *view);

// Gives `view` the rank and shape of `target`, by NumPy's rule. False if that is impossible.
bool view_broadcast(View *view, const View *target);

// Both set dense strides and return the size in bytes, at most IMPOSSIBLE_SIZE.
int64_t view_lay_out(View *view);
int64_t view_lay_out_like(View *view, const View *model); // in the model's order of axes

// Among the first `axes` axes of views that agree on them, drops those of length one and joins
// the neighbours that every view walks as one. Returns how many remain.
int views_merge_axes(View *const views[], int count, int axes);

// Puts two views of one shape in the simplest form for a copy: at least one axis, as few as
// possible, and the fastest axis of `lead` last.
void views_simplify(View *lead, View *other);

typedef struct {
    char text[160];
} ShapeText;

ShapeText view_shape_text(const View *view); // as Python prints a tuple
