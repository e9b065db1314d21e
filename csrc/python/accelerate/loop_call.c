#include "python/accelerate/loop_call.h"

static Status describe(View *view, const LoopCall *call, int array, int64_t rows, int64_t columns) {
    view->data = call->data[array];
    view->type = call->type;
    view->device = HOST;
    view->swapped = view->in_workspace = view->is_staged = false;
    view->rank = 3;
    view->shape[0] = call->batch;
    view->shape[1] = rows;
    view->shape[2] = columns;
    view->strides[0] = call->steps[array];
    view->strides[1] = call->steps[3 + 2 * array];
    view->strides[2] = call->steps[4 + 2 * array];
    return view_admit(view, "an array");
}

Status loop_describe(Problem *p, const LoopCall *call, const Options *options) {
    static const char *const NAMES[ROLE_COUNT] = {"a", "b", "c", "out"};
    problem_begin(p, NAMES);
    TRY(describe(&p->a, call, 0, call->m, call->k));
    TRY(describe(&p->b, call, 1, call->k, call->n));
    TRY(describe(&p->d, call, 2, call->m, call->n));
    if (view_is_broadcast(&p->d)) return fail(STATUS_TYPE_ERROR, "out is a broadcast array");
    return arithmetic_for_matmul(&p->arithmetic, call->type, call->type, call->type, options);
}
