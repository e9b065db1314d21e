#include "python/products/execute.h"

#include <unistd.h>

#include "exec/gpu_runner.h"
#include "python/arrays/operand.h"
#include "python/arrays/owners.h"
#include "python/inspect/plan_fields.h"
#include "python/products/watch.h"

Status warn_once_of_unusable_gpu(void) {
    static pid_t warned_process;
    if (warned_process == getpid()) return STATUS_OK;
    warned_process = getpid();
    return raised_unless(PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "tcgemm is using the CPU: %s",
                                          status_message()) == 0);
}

static Status find_device(const Options *options, bool host_takes_over_failures, int *device) {
    *device = options->device == DEFAULT_DEVICE ? 0 : options->device;
    if (*device == HOST) return STATUS_OK;
    int count = 0;
    Status status = STATUS_OK;
    if (gpu_is_started()) {
        status = gpu_count(&count);
    } else {
        WITHOUT_GIL(status = gpu_count(&count));
    }
    const bool is_first = *device == 0;
    if (status == STATUS_OK && (count > 0 || !is_first)) status = gpu_check(*device);
    if (!is_first ||
        (status != STATUS_OK && status != STATUS_UNAVAILABLE && !host_takes_over_failures))
        return status;
    if (status != STATUS_OK || count == 0) *device = HOST;
    return status == STATUS_OK ? STATUS_OK : warn_once_of_unusable_gpu();
}

Status device_or_host(const Options *options, int *device) {
    return find_device(options, true, device);
}

Status device_for_arrays(const Options *options, int *device) {
    return find_device(options, false, device);
}

static bool is_debugging(void) {
    const char *value = getenv("TCGEMM_DEBUG");
    return value && *value && strcmp(value, "0") != 0;
}

Status execute(Execution *execution) {
    const char *function = execution->function;
    const Options *options = execution->options;
    Plan *plan = execution->plan;
    Chunking *chunking = execution->chunking;
    const int array_count = execution->array_count;
    Watch watch = {
        .run = {.threads = options->threads, .waits_after_each_step = is_debugging()},
        .function = function,
        .progress = chunking ? options->progress : Py_False,
        .total = chunking ? fmax(problem_multiply_adds(chunking->problem), 1) : 0,
    };
    Run *run = &watch.run;
    run->must_not_stop = chunking && problem_updates_c(chunking->problem) &&
                         !problem_overwrites_input(chunking->problem);
    if (run->waits_after_each_step && chunking) {
        TRY(discard_result(
            PyObject_CallFunction(hooks.log_plan, "sN", function, plan_fields(chunking))));
    }
    Buffer *buffers[ROLE_COUNT];
    for (int i = 0; i < array_count; i++) buffers[i] = buffer_of(execution->arrays[i]);

    watch_begin(&watch);
    const Status status = plan->device == HOST
                              ? run_plan(run, plan)
                              : gpu_run_plan(run, plan, chunking && chunking->gpu ? chunking : NULL,
                                             options, buffers, array_count);
    execution->has_downloaded = run->has_downloaded;
    TRY(watch_end(&watch, status));
    TRY(owners_await_room());
    if (!run->overflowed) return STATUS_OK;
    return raised_unless(PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                                          "%s: overflow: converting an array turned a finite "
                                          "value into infinity or NaN",
                                          function) == 0);
}
