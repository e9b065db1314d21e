#include "python/execute.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "gpu/run.h"
#include "python/operand.h"
#include "python/options.h"

enum { MAX_ARRAYS = 4 };

// Taking the GIL back can cost 5 ms.
static const double SECONDS_BETWEEN_SIGNAL_CHECKS = 0.05;

static Status warn_once_of_unusable_gpu(void) {
    static pid_t warned_process;
    if (warned_process == getpid()) return STATUS_OK;
    warned_process = getpid();
    return raised_unless(PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "tcgemm is using the CPU: %s",
                                          status_message()) == 0);
}

Status device_or_host(const Options *options, int *device) {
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
    if (!is_first) return status;
    if (status != STATUS_OK || count == 0) *device = HOST;
    return status == STATUS_OK ? STATUS_OK : warn_once_of_unusable_gpu();
}

typedef struct {
    Run run; // first, so that a Run leads back to the rest
    PyThreadState *thread;
    double next_check;
} InterruptibleRun;

static bool signal_handler_raised(Run *run) {
    InterruptibleRun *self = (InterruptibleRun *)run;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
    const double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
    if (self->next_check == 0) self->next_check = now + SECONDS_BETWEEN_SIGNAL_CHECKS;
    if (now < self->next_check) return false;
    self->next_check = 0;
    // Only the main thread runs signal handlers. Any other that asks for the GIL while Python exits
    // is ended on the spot, with the pool's threads still using its stack.
    if (syscall(SYS_gettid) != getpid()) return false;
    PyEval_RestoreThread(self->thread);
    const bool raised = PyErr_CheckSignals() < 0;
    self->thread = PyEval_SaveThread();
    return raised;
}

static bool works_on_host(const Plan *plan) {
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->to.device == HOST || step->from.device == HOST) return true;
    }
    return false;
}

static bool is_debugging(void) {
    const char *value = getenv("TCGEMM_DEBUG");
    return value && *value && strcmp(value, "0") != 0;
}

Status execute(const char *function, Plan *plan, const Options *options, PyObject *const arrays[],
               int array_count) {
    InterruptibleRun state = {
        .run = {.threads = 1,
                .should_stop = signal_handler_raised,
                .waits_after_each_step = is_debugging()},
    };
    if (state.run.waits_after_each_step && plan->choice.kernel) {
        TRY(discard_result(
            PyObject_CallFunction(hooks.log_plan, "sN", function, plan_as_dict(plan))));
    }
    if (works_on_host(plan)) TRY(options_threads(options, &state.run.threads));
    Buffer *buffers[MAX_ARRAYS];
    for (int i = 0; i < array_count; i++) buffers[i] = buffer_of(arrays[i]);

    state.thread = PyEval_SaveThread();
    const Status status = plan->device == HOST ? run_plan(&state.run, plan)
                                               : gpu_run_plan(&state.run, plan, options->stream,
                                                              buffers, array_count);
    PyEval_RestoreThread(state.thread);
    TRY(status);
    release_idle_owners();
    if (!state.run.overflowed) return STATUS_OK;
    return raised_unless(PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                                          "%s: overflow: converting an array turned a finite "
                                          "value into infinity or NaN",
                                          function) == 0);
}

static const char *copy_verb(const Step *step) {
    if (step->to.device != step->from.device)
        return step->to.device == HOST ? "download" : "upload";
    return step->reads_input ? "pack" : "copy";
}

static PyObject *copies_as_list(const Plan *plan) {
    PyObject *copies = PyList_New(0);
    for (const Step *step = plan->steps; copies && step < plan->steps + plan->step_count; step++) {
        if (step->kind != STEP_COPY) continue;
        PyObject *copy = Py_BuildValue("ssssL", copy_verb(step), step->subject,
                                       type_name(step->from.type), type_name(step->to.type),
                                       (long long)view_size(&step->to) * type_size(step->to.type));
        list_append(&copies, copy);
    }
    return copies;
}

PyObject *plan_as_dict(const Plan *plan) {
    const Problem *p = &plan->problem;
    const Choice *choice = &plan->choice;
    const Cluster *cluster = &choice->division.cluster;
    const long long m = p->transposed ? problem_n(p) : problem_m(p);
    const long long n = p->transposed ? problem_m(p) : problem_n(p);
    // clang-format off
    return Py_BuildValue(
        "{ss ss ss sL sL sL sL sL s(iii) sO sN sL}",
        "backend", BACKEND_NAMES[choice->kernel->backend],
        "kernel", choice->kernel->name,
        "reason", choice->reason,
        "batch", (long long)problem_batch(p),
        "m", m,
        "n", n,
        "k", (long long)problem_k(p),
        "splits", (long long)choice->division.planes * cluster->k,
        "cluster", cluster->m, cluster->n, cluster->k,
        "fused", plan->fused ? Py_True : Py_False,
        "copies", copies_as_list(plan),
        "workspace", (long long)plan->host_workspace_bytes + plan->device_workspace_bytes);
    // clang-format on
}
