#include "python/supervise.h"

#include <unistd.h>

#include "python/arrays/owners.h"
#include "python/inspect/plan_fields.h"
#include "python/watch.h"

Status count_gpus_without_gil(int *count) {
    if (gpu_is_started()) return gpu_count(count);
    Status status = STATUS_OK;
    WITHOUT_GIL(status = gpu_count(count));
    return status;
}

Status warn_once_of_unusable_gpu(void) {
    static pid_t warned_process;
    if (warned_process == getpid()) return STATUS_OK;
    warned_process = getpid();
    return raised_unless(PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "tcgemm is using the CPU: %s",
                                          status_message()) == 0);
}

static bool is_debugging(void) {
    const char *value = getenv("TCGEMM_DEBUG");
    return value && *value && strcmp(value, "0") != 0;
}

Status supervise(const char *function, Submission *submission) {
    const Chunking *product = submission->chunking;
    Watch watch = {
        .run.waits_after_each_step = is_debugging(),
        .function = function,
        .progress = product ? submission->options->progress : Py_False,
        .total = product ? fmax(problem_multiply_adds(product->problem), 1) : 0,
    };
    if (watch.run.waits_after_each_step && product)
        TRY(discard_result(
            PyObject_CallFunction(hooks.log_plan, "sN", function, plan_fields(product))));
    watch_begin(&watch);
    TRY(watch_end(&watch, submit(submission, &watch.run)));
    TRY(owners_await_room());
    if (!watch.run.overflowed) return STATUS_OK;
    return raised_unless(PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                                          "%s: overflow: converting an array turned a finite "
                                          "value into infinity or NaN",
                                          function) == 0);
}
