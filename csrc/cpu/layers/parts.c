#include "cpu/layers/parts.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/integers.h"

enum { MOST_BYTES = 64 << 20 };

// A part has one index of each axis before `axis`, and `length` of that.
static void take_part(Problem *part, const Problem *whole, int axis, int64_t index, int64_t start,
                      int64_t length) {
    problem_copy(part, whole);
    FOR_EACH_ROLE (role, problem_roles(part)) {
        View *view = &part->views[role];
        if (view->data) view->data = view_address(view, axis, index);
        for (int outer = 0; outer < axis; outer++) view->shape[outer] = 1;
        if ((B_ROLES & ROLE_BIT(role)) && axis == row_axis(view)) continue;
        view->shape[axis] = length;
        if (view->data) view->data += start * view->strides[axis];
    }
}

Status drive_in_parts(Drive *drive, const Kernel *kernel, const Problem *problem, Run *run,
                      PartTask task) {
    const View *d = &problem->d;
    int axis = row_axis(d);
    int64_t bytes_each = task.row_bytes;
    for (; axis > 0 && d->shape[axis] <= MOST_BYTES / bytes_each; axis--)
        bytes_each *= d->shape[axis];
    const int64_t length = d->shape[axis];
    const int64_t parts = ceil_div(length, max(MOST_BYTES / bytes_each, 1));
    const int64_t most = ceil_div(length, parts);
    char *memory = malloc(most * bytes_each);
    if (!memory) {
        return fail(STATUS_OUT_OF_MEMORY, "cannot allocate %" PRId64 " bytes for %s",
                    most * bytes_each, task.purpose);
    }
    Status status = STATUS_OK;
    for (int64_t index = 0; index < view_count(d, axis) && status == STATUS_OK; index++) {
        for (int64_t start = 0; start < length && status == STATUS_OK; start += most) {
            Problem part;
            take_part(&part, problem, axis, index, start, min(most, length - start));
            status = task.act(drive, kernel, &part, memory, run);
        }
    }
    free(memory);
    return status;
}
