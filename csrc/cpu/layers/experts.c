// A grouped product, as one for each expert. See problem/ragged.h.
#include "base/integers.h"
#include "cpu/layers/layers.h"
#include "host/copy.h"
#include "problem/offsets.h"

static void take_expert(Problem *own, const Problem *p, int64_t expert, int64_t begin,
                        int64_t end) {
    problem_copy(own, p);
    own->ragged.axis = RAGGED_NONE;
    FOR_EACH_ROLE (role, problem_roles(own)) {
        View *view = &own->views[role];
        const bool is_of_b = B_ROLES & ROLE_BIT(role), has_data = view->data;
        if (view->shape[0] > 1 && has_data) view->data += expert * view->strides[0];
        view_remove_axis(view, 0);
        const int axis = p->ragged.axis == RAGGED_ROWS ? (is_of_b ? -1 : 0)
                         : role <= ROLE_B              ? !is_of_b
                                                       : -1;
        if (axis >= 0) view_narrow(view, axis, has_data ? begin : 0, end - begin);
    }
}

static void clear_result(const Problem *p, int threads) {
    View zeros = {.data = &(char){0}, .type = TYPE_U8, .device = HOST}, to = p->d;
    view_broadcast(&zeros, &to);
    host_copy(&to, &zeros, threads);
    for (int i = 0; i < PREACTIVATIONS && p->epilogue.to_preactivation[i]; i++) {
        to.data = p->d.data + p->epilogue.to_preactivation[i];
        host_copy(&to, &zeros, threads);
    }
}

Status drive_each_expert(Drive *drive, const Kernel *kernel, const Problem *p, Run *run) {
    const bool is_of_k = p->ragged.axis == RAGGED_K;
    const int64_t length = is_of_k ? problem_k(p) : problem_m(p);
    Problem own;
    int64_t begin = 0;
    for (int64_t expert = 0; expert < problem_experts(p); expert++) {
        // Those that came from a GPU were never checked.
        const int64_t end = min(max(offset_at(&p->views[ROLE_OFFSETS], expert), begin), length);
        if (end == begin && !is_of_k) continue;
        take_expert(&own, p, expert, begin, end);
        if (end == begin) clear_result(&own, run->threads);
        if (end > begin) TRY(drive(kernel, &own, run));
        TRY(run_check_in(run));
        begin = end;
    }
    if (is_of_k || begin == length) return STATUS_OK;
    take_expert(&own, p, 0, begin, length);
    clear_result(&own, run->threads);
    return STATUS_OK;
}
