#include "python/accelerate/loops.h"

#include <numpy/ufuncobject.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "exec/placement.h"
#include "python/accelerate/take_over.h"
#include "python/accelerate/tally.h"
#include "python/options.h"

// By NumPy's number for the type. They outlast a restoration, as another thread may still be on its
// way into a replaced loop.
static struct {
    PyUFuncGenericFunction original;
    Type type;
    bool is_replaced;
} loops[NPY_NTYPES_LEGACY];

static atomic_bool takes_all;
static atomic_int threads, device;

// A loop cannot tell NumPy to stop, so after Ctrl-C it is still called for the rest of the batch.
static _Thread_local bool has_raised;

static bool is_still_raising(void) {
    const PyGILState_STATE state = PyGILState_Ensure();
    has_raised = PyErr_Occurred() != NULL;
    PyGILState_Release(state);
    return has_raised;
}

static void run_loop(int number, char **data, const npy_intp *lengths, const npy_intp *steps,
                     void *numpys) {
    if (has_raised && is_still_raising()) return;
    const LoopCall call = {loops[number].type, lengths[0], lengths[1], lengths[3],
                           lengths[2],         data,       steps};
    const int64_t start = clock_nanoseconds();
    Backend backend = BACKEND_COUNT;
    const Status status = take_over(&call, (Policy){takes_all, threads, device}, &backend);
    if (status == STATUS_RAISED) {
        has_raised = true;
        return;
    }
    if (status != STATUS_OK) {
        backend = BACKEND_COUNT;
        loops[number].original(data, lengths, steps, numpys);
    }
    tally_add(&call, backend, clock_nanoseconds() - start);
}

// NumPy does not tell a loop its type, so each has a function of its own.
// clang-format off
#define FOR_EACH_TYPE(X) \
    X(BOOL) X(BYTE) X(UBYTE) X(SHORT) X(USHORT) X(INT) X(UINT) X(LONG) X(ULONG) X(LONGLONG) \
    X(ULONGLONG) X(HALF) X(FLOAT) X(DOUBLE) X(CFLOAT) X(CDOUBLE)
// clang-format on
#define DEFINE_LOOP(NAME)                                                                          \
    static void loop_##NAME(char **data, const npy_intp *lengths, const npy_intp *steps,           \
                            void *numpys) {                                                        \
        run_loop(NPY_##NAME, data, lengths, steps, numpys);                                        \
    }
#define LIST_LOOP(NAME) [NPY_##NAME] = loop_##NAME,

FOR_EACH_TYPE(DEFINE_LOOP)
static const PyUFuncGenericFunction REPLACEMENTS[NPY_NTYPES_LEGACY] = {FOR_EACH_TYPE(LIST_LOOP)};

static Status set_loop(int number, PyUFuncGenericFunction loop, PyUFuncGenericFunction *previous) {
    const int signature[] = {number, number, number};
    if (PyUFunc_ReplaceLoopBySignature((PyUFuncObject *)hooks.numpy_matmul, loop, signature,
                                       previous) == 0)
        return STATUS_OK;
    TRY(raised_unless(!PyErr_Occurred()));
    return fail(STATUS_UNAVAILABLE, "this NumPy's matmul has no loop for its type %d", number);
}

static Status replace_loops(Options *options) {
    TRY(options_settle_threads(options));
    TRY(raised_unless(PyUFunc_ImportUFuncAPI() == 0));
    if (!PyObject_TypeCheck(hooks.numpy_matmul, &PyUFunc_Type))
        return fail(STATUS_UNAVAILABLE, "numpy.matmul was rebound before tcgemm was imported");
    takes_all = options->backends != ANY_BACKEND || options->is_reproducible;
    threads = options->threads;
    device = options->device;
    for (int number = 0; number < NPY_NTYPES_LEGACY; number++) {
        if (!REPLACEMENTS[number] || loops[number].is_replaced) continue;
        PyArray_Descr *dtype = PyArray_DescrFromType(number);
        loops[number].type = type_of_dtype(dtype);
        Py_DECREF((PyObject *)dtype);
        TRY(set_loop(number, REPLACEMENTS[number], &loops[number].original));
        loops[number].is_replaced = true;
    }
    return STATUS_OK;
}

static Status check(Options *options) {
    if (options->precision != TYPE_NONE && type_size(options->precision) == 1) {
        return fail(STATUS_VALUE_ERROR, "precision='int8' and 'fp8' are for arrays that you have "
                                        "prepared, not for every product of a program");
    }
    const bool needs_gpu = options->backends != ANY_BACKEND && (options->backends & GPU_BACKENDS);
    if (needs_gpu) TRY(check_gpu_is_allowed(options));
    return needs_gpu || options->device > 0 ? gpu_check(options_device(options)) : STATUS_OK;
}

static PyObject *with_options(Status (*act)(Options *), PyObject *const *values, Py_ssize_t count,
                              PyObject *names) {
    Options options;
    Status status = options_parse_alone(&options, values, count, names);
    if (status == STATUS_OK) status = act(&options);
    return status == STATUS_OK ? Py_NewRef(Py_None) : raise_status("accelerate", status);
}

PyObject *py_check_acceleration(FASTCALL_PARAMETERS) {
    return with_options(check, values, count, names);
}

PyObject *py_replace_loops(FASTCALL_PARAMETERS) {
    return with_options(replace_loops, values, count, names);
}

PyObject *py_restore_loops(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    for (int number = 0; number < NPY_NTYPES_LEGACY; number++) {
        if (!loops[number].is_replaced) continue;
        const Status status = set_loop(number, loops[number].original, NULL);
        if (status != STATUS_OK) return raise_status("accelerate", status);
        loops[number].is_replaced = false;
    }
    return Py_NewRef(Py_None);
}
