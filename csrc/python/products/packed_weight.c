#include "python/products/packed_weight.h"

#include "plan/product.h"
#include "python/arrays/packed_copies.h"
#include "python/supervise.h"

static Role weight_role(const Call *call) { return problem_role(&call->problem, ROLE_B); }

static const View *weight_of(const Call *call) { return &call->problem.views[weight_role(call)]; }

static PyObject *geometry(const View *view) {
    return Py_BuildValue("iNN", view->type, tuple_of_integers(view->shape + row_axis(view), 2),
                         tuple_of_integers(view->strides + row_axis(view), 2));
}

// `packed` has everything but its address.
static Status pack(const Call *call, View *packed, int64_t bytes, PyObject **array) {
    TRY(array_allocate(packed, bytes, call->context.options.stream, array));
    View to = *packed, from = *weight_of(call);
    view_collapse(&to);
    memcpy(from.shape, to.shape, to.rank * sizeof *to.shape);
    Plan plan;
    plan_begin(&plan, packed->device);
    plan_load(&plan, &call->problem, weight_role(call), &to, &from);
    Buffer *const buffers[ROLE_COUNT] = {buffer_of(*array), buffer_of(call->b)};
    const Status status = supervise(
        call->function, &(Submission){&plan, NULL, &call->context.options, .buffers = buffers});
    plan_clear(&plan);
    return status;
}

// Each slice of an array gets its own copy, and slices of a growing array are never used again.
static bool is_crowded(PyObject *copies, const Call *call) {
    enum { MOST_COPIES_OF_AN_ELEMENT = 4 };
    int64_t elements = 0;
    PyObject *copy = NULL;
    for (Py_ssize_t position = 0; PyDict_Next(copies, &position, NULL, &copy);) {
        const View *view = &((Array *)copy)->view;
        elements += view_rows(view) * view_columns(view);
    }
    return elements * type_size(weight_of(call)->type) >=
           MOST_COPIES_OF_AN_ELEMENT * buffer_bytes(buffer_of(call->b));
}

static Status find_or_pack(const Call *call, View *packed, int64_t bytes, PyObject **array) {
    const View *weight = weight_of(call);
    PyObject *key = Py_BuildValue(
        "NNNii", PyLong_FromVoidPtr(weight->data), geometry(weight), geometry(packed),
        arithmetic_operand(&call->problem.arithmetic, weight_role(call)), weight_role(call));
    // Another thread may drop them while this one packs, and then its copy goes with them.
    PyObject *copies = key ? packed_copies_of(buffer_of(call->b)) : NULL;
    *array = copies ? Py_XNewRef(PyDict_GetItem(copies, key)) : NULL;
    Status status = raised_unless(copies);
    if (copies && !*array) {
        if (is_crowded(copies, call)) PyDict_Clear(copies);
        status = pack(call, packed, bytes, array);
        if (status == STATUS_OK) status = raised_unless(PyDict_SetItem(copies, key, *array) == 0);
    }
    Py_XDECREF(copies);
    Py_XDECREF(key);
    return status;
}

Status use_packed_weight(Call *call, const Choice *choice, int device) {
    Problem *p = &call->problem;
    Buffer *buffer = buffer_of(call->b);
    // A second copy would undo what quantizing the weight saves.
    const bool is_quantized = call->arrays[ROLE_WEIGHT_SCALE] || call->arrays[ROLE_GROUP_SCALE];
    if (!buffer || buffer == buffer_of(call->out) || is_quantized ||
        call->context.options.memory_limit > 0 || problem_multiply_adds(p) == 0) {
        return STATUS_OK;
    }
    Plan store;
    View packed;
    plan_begin_trial(&store, device);
    if (!plan_reserve_staged(&store, p, choice, weight_role(call), &packed)) return STATUS_OK;
    bool is_watched = false;
    TRY(buffer_is_watched(buffer, call->context.options.stream, &is_watched));
    if (!is_watched) return STATUS_OK;

    packed.in_workspace = false;
    PyObject *array = NULL;
    const Status status = find_or_pack(call, &packed, store.device_workspace_bytes, &array);
    if (status != STATUS_OK) {
        Py_XDECREF(array);
        return status == STATUS_OUT_OF_MEMORY ? STATUS_OK : status; // chunks may still fit
    }
    packed.data = ((Array *)array)->view.data;
    view_copy(&p->views[weight_role(call)], &packed);
    Py_DECREF(call->b);
    call->b = array;
    call->context.buffers[ROLE_B] = buffer_of(array);
    return STATUS_OK;
}
