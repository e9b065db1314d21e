#include "exec/gpu_runner.h"

#include "exec/pipeline.h"
#include "gpu/memory/pool.h"
#include "gpu/runtime/peers.h"
#include "gpu/steps.h"
#include "host/result_pool.h"

typedef struct {
    GpuScope scope;
    TransferQueue *queue; // NULL if nothing crosses it
} Context;

static Status transfer(TransferQueue *queue, const Plan *plan, const Step *step) {
    const Direction direction = step_uploads(step) ? UP : DOWN;
    TRY((direction == UP ? transfers_upload : transfers_download)(queue, &step->to, &step->from));
    // Uploads that follow each other are filled side by side.
    const Step *next = step + 1;
    if (direction == UP && next < plan->steps + plan->step_count && step_uploads(next))
        return STATUS_OK;
    const int64_t ticket = transfers_ticket(queue, direction);
    while (!transfers_is_done(queue, direction, ticket)) TRY(transfers_advance(queue, true));
    return STATUS_OK;
}

static Status run_step(Run *run, const Plan *plan, const Step *step) {
    const Context *context = run->gpu_context;
    const Stream *stream = &context->scope.stream;
    TRY(step_works_on_host(step) ? transfer(context->queue, plan, step)
                                 : gpu_launch_step(&context->scope, plan, step));
    if (!run->waits_after_each_step || stream->capturing) return STATUS_OK;
    return runtime.synchronize_stream(stream->handle);
}

static Status run_chunks_in_turn(Run *run, const Chunking *chunking, const Workspace *workspace) {
    ChunkIterator iterator;
    Plan plan;
    for (iterator_begin(&iterator, chunking, false); iterator_next(&iterator, &plan);) {
        TRY(bind_chunk(&plan, &iterator, workspace));
        TRY(run_plan(run, &plan));
        run->multiply_adds = iterator.multiply_adds;
        TRY(run_check_in(run));
    }
    return STATUS_OK;
}

static Status copy_staged_result(Run *run, const Chunking *chunking, const Workspace *workspace) {
    View staged_result = chunking->staged_result;
    view_bind(&staged_result, staged_result.device,
              staged_result.device == HOST ? workspace->on_host : workspace->on_device);
    Plan plan;
    plan_copy(&plan, &chunking->problem->d, &staged_result);
    return run_plan(run, &plan);
}

static bool is_chunked(const Chunking *chunking) { return chunking && chunking->is_cut; }

static Status run_over_link(Run *run, Plan *plan, const Chunking *chunking,
                            const Workspace *workspace) {
    Context *context = run->gpu_context;
    const bool crosses_link = plan_works_on_host(plan);
    const bool overlaps = crosses_link && is_chunked(chunking) && !run->waits_after_each_step;
    if (crosses_link) TRY(transfers_open(&context->queue, &context->scope, run, overlaps));
    const Status status = overlaps               ? pipeline_run(context->queue, chunking, workspace)
                          : is_chunked(chunking) ? run_chunks_in_turn(run, chunking, workspace)
                                                 : run_plan(run, plan);
    return crosses_link ? transfers_close(context->queue, status) : status;
}

static Status run_in_workspace(Run *run, Plan *plan, const Chunking *chunking, char *on_device) {
    Workspace workspace = {on_device, NULL};
    if (!is_chunked(chunking)) plan_bind(plan, plan->device, on_device);
    if (!is_chunked(chunking) || !chunking->stages_result)
        return run_over_link(run, plan, chunking, &workspace);

    if (chunking->staged_result.device == HOST) {
        workspace.on_host = results_allocate(view_span(&chunking->staged_result));
        if (!workspace.on_host) {
            return fail(STATUS_OUT_OF_MEMORY,
                        "out overlaps an input, and there is no host memory for a copy of it");
        }
    }
    Status status = run_over_link(run, plan, chunking, &workspace);
    if (status == STATUS_OK) status = copy_staged_result(run, chunking, &workspace);
    if (workspace.on_host) results_free(workspace.on_host);
    return status;
}

static Status allocate_workspace(const GpuScope *scope, const Plan *plan, Chunking *chunking,
                                 char **workspace, int64_t *bytes) {
    while (true) {
        *bytes = is_chunked(chunking) ? chunking_workspace_bytes(chunking)
                                      : plan->device_workspace_bytes;
        const Status status = *bytes > 0 ? pool_allocate(scope, *bytes, workspace) : STATUS_OK;
        if (status != STATUS_OUT_OF_MEMORY || !chunking || scope->stream.capturing) return status;
        int64_t free_bytes = 0;
        TRY(runtime.free_memory(&free_bytes));
        if (!chunking_fit(chunking, chunking_budget(min(free_bytes, *bytes)))) return status;
    }
}

static Status run_with_workspace(Run *run, Plan *plan, Chunking *chunking, const GpuScope *scope) {
    char *workspace = NULL;
    int64_t bytes = 0;
    TRY(allocate_workspace(scope, plan, chunking, &workspace, &bytes));
    const Status status = run_in_workspace(run, plan, chunking, workspace);
    if (bytes > 0) pool_release(scope, workspace, bytes);
    return status;
}

Status gpu_run_plan(Run *run, Plan *plan, Chunking *chunking, const Options *options,
                    Buffer *const buffers[], int buffer_count) {
    Context context = {.queue = NULL};
    const GpuScope *scope = &context.scope;
    TRY(gpu_enter(&context.scope, plan->device, options->stream));
    run->gpu_step = run_step;
    run->gpu_context = &context;

    Status status = peers_come_before(&context.scope, options);
    for (int i = 0; i < buffer_count && status == STATUS_OK; i++) {
        if (buffers[i]) status = buffer_acquire(buffers[i], &scope->stream);
    }
    if (status == STATUS_OK) status = run_with_workspace(run, plan, chunking, scope);
    // Even a failed run may have queued work on them.
    for (int i = 0; i < buffer_count; i++) {
        const Status marked =
            buffers[i] ? buffer_mark_used(buffers[i], &scope->stream,
                                          !options->names_stream || options->peer_count == 0)
                       : STATUS_OK;
        if (status == STATUS_OK) status = marked;
    }
    const Status followed = peers_come_after(scope, options);
    if (status == STATUS_OK) status = followed;
    run->gpu_context = 0;
    gpu_leave(&context.scope);
    return status;
}
