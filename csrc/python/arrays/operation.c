#include "python/arrays/operation.h"

#include "base/float_mode.h"
#include "exec/placement.h"
#include "python/arrays/operand.h"
#include "python/arrays/packed_copies.h"
#include "python/options.h"
#include "python/supervise.h"

PyObject *perform(Operation *operation, const Signature *signature, PyObject *const *values,
                  Py_ssize_t count, PyObject *names) {
    const char *function = count > 0 ? PyUnicode_AsUTF8AndSize(values[0], NULL) : NULL;
    if (!function) return PyErr_Format(PyExc_TypeError, "the first argument must name a function");
    Arguments arguments;
    Options options;
    PyObject *result = NULL;
    FloatMode callers_mode;
    float_mode_enter(&callers_mode);
    Status status = arguments_parse(arguments, signature, values + 1, count - 1, names);
    if (status == STATUS_OK) status = options_parse(&options, arguments);
    if (status == STATUS_OK) status = operation(function, arguments, &options, &result);
    float_mode_leave(&callers_mode);
    return status == STATUS_OK ? result : raise_status(function, status);
}

Status run_and_clear(const char *function, Plan *plan, const Options *options,
                     PyObject *const arrays[MOST_ARRAYS], PyObject **result) {
    Buffer *buffers[ROLE_COUNT] = {0};
    for (int i = 0; i < MOST_ARRAYS; i++) buffers[i] = buffer_of(arrays[i]);
    Options settled = *options;
    Status status = plan->works_on_host ? options_settle_threads(&settled) : STATUS_OK;
    if (status == STATUS_OK) status = arrays_follow_streams(&settled, arrays, MOST_ARRAYS);
    if (status == STATUS_OK) status = note_write(array_lender(arrays[0]));
    if (status == STATUS_OK)
        status = supervise(function, &(Submission){plan, NULL, &settled, .buffers = buffers});
    plan_clear(plan);
    packed_copies_drop(buffers[0]);
    TRY(status);
    *result = Py_NewRef(Py_None);
    return STATUS_OK;
}
