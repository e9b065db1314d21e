#include "gpu/run.h"

#include "gpu/pool.h"
#include "gpu/steps.h"
#include "gpu/transfer.h"

static Status queue_step(Run *run, const Plan *plan, const Step *step) {
    const GpuScope *scope = run->gpu_context;
    if (step->kind == STEP_MULTIPLY) return gpu_multiply(scope, plan, &step->to);
    if (step->kind == STEP_FINISH) return gpu_finish(scope, plan, &step->from);
    if (step->from.device == HOST) return gpu_upload(scope, &step->to, &step->from, run);
    if (step->to.device == HOST) return gpu_download(scope, &step->to, &step->from, run);
    return gpu_copy(scope, &step->to, &step->from);
}

static Status run_step(Run *run, const Plan *plan, const Step *step) {
    const Stream *stream = &((const GpuScope *)run->gpu_context)->stream;
    TRY(queue_step(run, plan, step));
    if (!run->waits_after_each_step || stream->capturing) return STATUS_OK;
    return runtime.synchronize_stream(stream->handle);
}

static Status run_with_workspace(Run *run, Plan *plan, const GpuScope *scope) {
    const int64_t bytes = plan->device_workspace_bytes;
    if (bytes == 0) return run_plan(run, plan);
    char *workspace = 0;
    TRY(pool_allocate(scope, bytes, &workspace));
    plan_bind(plan, scope->device, workspace);
    const Status status = run_plan(run, plan);
    pool_release(scope, workspace, bytes);
    return status;
}

Status gpu_run_plan(Run *run, Plan *plan, void *stream, Buffer *const buffers[], int buffer_count) {
    GpuScope scope;
    TRY(gpu_enter(&scope, plan->device, stream));
    run->gpu_step = run_step;
    run->gpu_context = &scope;

    Status status = STATUS_OK;
    for (int i = 0; i < buffer_count && status == STATUS_OK; i++) {
        if (buffers[i]) status = buffer_acquire(buffers[i], &scope.stream);
    }
    if (status == STATUS_OK) status = run_with_workspace(run, plan, &scope);
    // Even a failed run may have queued work on them.
    for (int i = 0; i < buffer_count; i++) {
        const Status marked = buffers[i] ? buffer_mark_used(buffers[i], &scope.stream) : STATUS_OK;
        if (status == STATUS_OK) status = marked;
    }
    run->gpu_context = 0;
    gpu_leave(&scope);
    return status;
}
