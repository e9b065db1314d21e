#include "python/inspect/explain.h"

#include "exec/execute.h"
#include "python/inspect/plan_fields.h"
#include "python/inspect/tuned.h"
#include "python/products/products.h"
#include "python/products/run.h"
#include "select/workload.h"

typedef Status Inspection(Execution *execution, PyObject **result);

static Status inspect(Inspection *inspection, Call *call, PyObject **result) {
    if (call->is_left_to_numpy) {
        return fail(STATUS_VALUE_ERROR,
                    "%s leaves this product to NumPy, so no kernel of tcgemm's would run",
                    call->product->name);
    }
    TRY(call_fill_context(call));
    Execution *execution = NULL;
    Status status = execution_begin(&execution, &call->problem, &call->context);
    if (status == STATUS_OK) status = inspection(execution, result);
    execution_end(execution);
    return status;
}

static Status describe_plan(Execution *execution, PyObject **fields) {
    // Lets tests plan for a GPU that is not at hand.
    PyObject *pretend = ((const Call *)execution->context)->arguments[KEY_PRETEND_GPU];
    GpuTraits gpu = {.megahertz = 1980,
                     .float64_slowdown = 2,
                     .link_megabytes = 64000,
                     .memory_megahertz = 2619,
                     .memory_bus_bits = 5120};
    int64_t memory_bytes = 0;
    if (pretend) {
        TRY(raised_unless(PyArg_ParseTuple(pretend, "iii|li(iii)", &gpu.architecture,
                                           &gpu.multiprocessors, &gpu.shared_bytes, &memory_bytes,
                                           &gpu.float64_slowdown, &gpu.megahertz,
                                           &gpu.memory_megahertz, &gpu.memory_bus_bits)));
        execution_pretend(execution, &gpu, memory_bytes);
    }
    TRY(execution_plan(execution));
    *fields = plan_fields(&execution->chunking);
    return raised_unless(*fields);
}

static Status list_candidates(Execution *execution, PyObject **survey) {
    const Options *options = &execution->context->options;
    if (problem_is_nearest(execution->problem))
        return fail(STATUS_VALUE_ERROR,
                    "nearest is not tuned: it takes the kernel that can fuse it");
    if (!(options->backends & GPU_BACKENDS) || options->device == HOST) {
        return fail(STATUS_VALUE_ERROR, "only a GPU's kernels are tuned, but %s is '%s'",
                    options->device == HOST ? "device" : "backend",
                    options->device == HOST ? "cpu" : options->backend_name);
    }
    TRY(execution_choose_untuned(execution));
    if (problem_multiply_adds(execution->problem) == 0)
        return fail(STATUS_VALUE_ERROR, "an axis is empty or alpha is 0, so no kernel would run");
    *survey = survey_candidates(execution->problem, options, execution->device, &execution->choice);
    return raised_unless(*survey);
}

static Status pack_workload(Execution *execution, PyObject **bytes) {
    TRY(execution_choose_untuned(execution));
    const Workload work =
        workload_of(execution->problem, &execution->context->options, execution->gpu);
    *bytes = PyBytes_FromStringAndSize((const char *)&work, sizeof work);
    return raised_unless(*bytes);
}

static Status workload(Call *call, PyObject **bytes) { return inspect(pack_workload, call, bytes); }

static Status explain(Call *call, PyObject **fields) {
    return inspect(describe_plan, call, fields);
}

static Status survey(Call *call, PyObject **result) {
    return inspect(list_candidates, call, result);
}

PyObject *py_explain(FASTCALL_PARAMETERS) {
    return call_named_product((Action){"explain", KEY_BIT(KEY_PRETEND_GPU), explain}, values, count,
                              names);
}

PyObject *py_survey(FASTCALL_PARAMETERS) {
    return call_named_product((Action){"tune", 0, survey}, values, count, names);
}

PyObject *py_workload(FASTCALL_PARAMETERS) {
    return call_named_product((Action){"workload", 0, workload}, values, count, names);
}
