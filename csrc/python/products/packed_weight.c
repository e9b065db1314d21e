#include "python/products/packed_weight.h"

#include "python/arrays/packed_copies.h"
#include "python/products/execute.h"

static PyObject *geometry(const View *view) {
    return Py_BuildValue("iNN", view->type, tuple_of_integers(view->shape + row_axis(view), 2),
                         tuple_of_integers(view->strides + row_axis(view), 2));
}

// `packed` has everything but its address.
static Status pack(const Call *call, View *packed, int64_t bytes, PyObject **array) {
    TRY(array_allocate(packed, bytes, call->options.stream, array));
    View to = *packed, from = call->problem.b;
    view_collapse(&to);
    memcpy(from.shape, to.shape, to.rank * sizeof *to.shape);
    Plan plan;
    plan_begin(&plan, packed->device);
    plan_load(&plan, &call->problem, ROLE_B, &to, &from);
    PyObject *const arrays[] = {*array, call->b};
    return execute(&(Execution){call->function, &plan, NULL, &call->options, arrays, 2, false});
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
    return elements * type_size(call->problem.b.type) >=
           MOST_COPIES_OF_AN_ELEMENT * buffer_bytes(buffer_of(call->b));
}

static Status find_or_pack(const Call *call, View *packed, int64_t bytes, PyObject **array) {
    const View *weight = &call->problem.b;
    PyObject *key = Py_BuildValue("NNNi", PyLong_FromVoidPtr(weight->data), geometry(weight),
                                  geometry(packed), call->problem.arithmetic.b);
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
    // A wider copy would undo what quantizing the weight saves.
    const bool is_weight_only = call->arrays[ROLE_COLUMN_SCALE] && type_size(p->arithmetic.a) > 1;
    if (!buffer || buffer == buffer_of(call->out) || is_weight_only ||
        call->options.memory_limit > 0 || problem_multiply_adds(p) == 0) {
        return STATUS_OK;
    }
    Plan store;
    View packed;
    plan_begin(&store, device);
    if (!plan_reserve_staged(&store, p, choice, ROLE_B, &packed)) return STATUS_OK;
    bool is_watched = false;
    TRY(buffer_is_watched(buffer, call->options.stream, &is_watched));
    if (!is_watched) return STATUS_OK;

    packed.in_workspace = false;
    PyObject *array = NULL;
    const Status status = find_or_pack(call, &packed, store.device_workspace_bytes, &array);
    if (status != STATUS_OK) {
        Py_XDECREF(array);
        return status == STATUS_OUT_OF_MEMORY ? STATUS_OK : status; // chunks may still fit
    }
    packed.data = ((Array *)array)->view.data;
    view_copy(&p->b, &packed);
    Py_DECREF(call->b);
    call->b = array;
    return STATUS_OK;
}
