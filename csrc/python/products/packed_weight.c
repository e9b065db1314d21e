#include "python/products/packed_weight.h"

#include "plan/product.h"
#include "python/arrays/packed_copies.h"
#include "python/supervise.h"

typedef struct {
    Role role; // in the problem
    const View *view;
    Buffer *buffer;
    int axes; // its own: the last two, and perhaps that of the experts
} Weight;

static PyObject *geometry(const View *view, int axes) {
    const int first = view->rank - axes;
    return Py_BuildValue("iNN", view->type, tuple_of_integers(view->shape + first, axes),
                         tuple_of_integers(view->strides + first, axes));
}

// `packed` has everything but its address.
static Status pack(const Call *call, Weight weight, View *packed, int64_t bytes, PyObject **array) {
    TRY(array_allocate(packed, bytes, call->context.options.stream, array));
    View to = *packed, from = *weight.view;
    view_collapse(&to);
    memcpy(from.shape, to.shape, to.rank * sizeof *to.shape);
    Plan plan;
    plan_begin(&plan, packed->device);
    plan_load(&plan, &call->problem, weight.role, &to, &from);
    Buffer *const buffers[ROLE_COUNT] = {buffer_of(*array), weight.buffer};
    const Status status = supervise(
        call->function, &(Submission){&plan, NULL, &call->context.options, .buffers = buffers});
    plan_clear(&plan);
    return status;
}

// Each slice of an array gets its own copy, and slices of a growing array are never used again.
static bool is_crowded(PyObject *copies, Weight weight) {
    enum { MOST_COPIES_OF_AN_ELEMENT = 4 };
    int64_t elements = 0;
    PyObject *copy = NULL;
    for (Py_ssize_t position = 0; PyDict_Next(copies, &position, NULL, &copy);) {
        View distinct = ((Array *)copy)->view;
        view_collapse(&distinct);
        elements += view_size(&distinct);
    }
    return elements * type_size(weight.view->type) >=
           MOST_COPIES_OF_AN_ELEMENT * buffer_bytes(weight.buffer);
}

static Status find_or_pack(const Call *call, Weight weight, View *packed, int64_t bytes,
                           PyObject **array) {
    PyObject *key = Py_BuildValue("NNNii", PyLong_FromVoidPtr(weight.view->data),
                                  geometry(weight.view, weight.axes), geometry(packed, weight.axes),
                                  arithmetic_operand(&call->problem.arithmetic, weight.role),
                                  weight.role == ROLE_A);
    // Another thread may drop them while this one packs, and then its copy goes with them.
    PyObject *copies = key ? packed_copies_of(weight.buffer) : NULL;
    *array = copies ? Py_XNewRef(PyDict_GetItem(copies, key)) : NULL;
    Status status = raised_unless(copies);
    if (copies && !*array) {
        if (is_crowded(copies, weight)) PyDict_Clear(copies);
        status = pack(call, weight, packed, bytes, array);
        if (status == STATUS_OK) status = raised_unless(PyDict_SetItem(copies, key, *array) == 0);
    }
    Py_XDECREF(copies);
    Py_XDECREF(key);
    return status;
}

// `given` is its role as the caller knows it.
static Status use_packed(Call *call, Role given, const Choice *choice, int device) {
    Problem *p = &call->problem;
    const Role role = problem_role(p, given);
    const Weight weight = {role, &p->views[role], buffer_of(call->arrays[given]),
                           2 + problem_is_grouped(p)};
    if (!weight.buffer || weight.buffer == buffer_of(call->out)) return STATUS_OK;
    Plan store;
    View packed;
    plan_begin_trial(&store, device);
    if (!plan_reserve_staged(&store, p, choice, role, &packed)) return STATUS_OK;
    bool is_watched = false;
    TRY(buffer_is_watched(weight.buffer, call->context.options.stream, &is_watched));
    if (!is_watched) return STATUS_OK;

    packed.in_workspace = false;
    PyObject *array = NULL;
    const Status status = find_or_pack(call, weight, &packed, store.device_workspace_bytes, &array);
    if (status != STATUS_OK) {
        Py_XDECREF(array);
        return status == STATUS_OUT_OF_MEMORY ? STATUS_OK : status; // chunks may still fit
    }
    packed.data = ((Array *)array)->view.data;
    view_copy(&p->views[role], &packed);
    Py_DECREF(call->arrays[given]);
    call->arrays[given] = array;
    call->context.buffers[given] = buffer_of(array);
    return STATUS_OK;
}

Status use_packed_weights(Call *call, const Choice *choice, int device) {
    const Problem *p = &call->problem;
    // A second copy would undo what quantizing the weight saves.
    const bool is_quantized = call->arrays[ROLE_WEIGHT_SCALE] || call->arrays[ROLE_GROUP_SCALE];
    if (is_quantized || call->context.options.memory_limit > 0 || problem_multiply_adds(p) == 0)
        return STATUS_OK;
    TRY(use_packed(call, ROLE_B, choice, device));
    return problem_has_gate(p) ? use_packed(call, ROLE_GATE, choice, device) : STATUS_OK;
}
