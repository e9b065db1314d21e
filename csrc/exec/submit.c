#include "exec/submit.h"

#include "exec/pipeline.h"
#include "gpu/memory/pool.h"
#include "gpu/runtime/peers.h"
#include "host/result_pool.h"
#include "plan/chunking/fit.h"
#include "plan/moves.h"

static bool is_chunked(const Chunking *chunking) { return chunking && chunking->is_cut; }

static Status run_with_transfers(Runner runner, Plan *plan, const Chunking *chunking,
                                 const Workspace *workspace) {
    const bool transfers = plan->works_on_host;
    const bool overlaps = transfers && is_chunked(chunking) && !runner.run->waits_after_each_step;
    if (transfers) TRY(transfers_open(&runner.queue, runner.scope, runner.run, overlaps));
    const Status status = overlaps ? run_chunks_overlapped(&runner, chunking, workspace)
                          : is_chunked(chunking) ? run_chunks_in_turn(&runner, chunking, workspace)
                                                 : run_plan(&runner, plan);
    return transfers ? transfers_close(runner.queue, status) : status;
}

static Status copy_staged_result(Runner runner, const Chunking *chunking,
                                 const Workspace *workspace) {
    View staged = chunking->staged_result;
    view_bind(&staged, staged.device,
              staged.device == HOST ? workspace->on_host : workspace->on_device);
    Plan plan;
    plan_begin_copy(&plan, &chunking->problem->d, &staged);
    const Status status = run_plan(&runner, &plan);
    plan_clear(&plan);
    return status;
}

static Status run_in_workspace(Runner runner, Plan *plan, const Chunking *chunking,
                               char *on_device) {
    Workspace workspace = {on_device, NULL};
    if (!is_chunked(chunking)) plan_bind(plan, plan->device, on_device);
    if (!is_chunked(chunking) || !chunking->stages_result)
        return run_with_transfers(runner, plan, chunking, &workspace);

    if (chunking->staged_result.device == HOST) {
        workspace.on_host = results_allocate(view_span(&chunking->staged_result));
        if (!workspace.on_host) {
            return fail(STATUS_OUT_OF_MEMORY,
                        "out overlaps an input, and there is no host memory for a copy of it");
        }
    }
    Status status = run_with_transfers(runner, plan, chunking, &workspace);
    if (status == STATUS_OK) status = copy_staged_result(runner, chunking, &workspace);
    if (workspace.on_host) results_free(workspace.on_host);
    return status;
}

int64_t submission_workspace_bytes(const Submission *submission) {
    return is_chunked(submission->chunking) ? chunking_workspace_bytes(submission->chunking)
                                            : submission->plan->device_workspace_bytes;
}

static Status allocate_workspace(const GpuScope *scope, const Submission *submission,
                                 char **workspace, int64_t *bytes) {
    Chunking *chunking = submission->chunking;
    while (true) {
        *bytes = submission_workspace_bytes(submission);
        const Status status = *bytes > 0 ? pool_allocate(scope, *bytes, workspace) : STATUS_OK;
        if (status != STATUS_OUT_OF_MEMORY || !chunking || !chunking->gpu ||
            scope->stream.capturing)
            return status;
        int64_t free_bytes = 0;
        TRY(runtime.free_memory(&free_bytes));
        if (!chunking_fit(chunking, chunking_budget(min(free_bytes, *bytes)))) return status;
    }
}

static Status run_with_workspace(Runner runner, Submission *submission) {
    char *workspace = submission->workspace;
    int64_t bytes = 0; // from the pool
    if (!workspace) TRY(allocate_workspace(runner.scope, submission, &workspace, &bytes));
    submission->has_started = true;
    const Status status =
        run_in_workspace(runner, submission->plan, submission->chunking, workspace);
    if (bytes > 0) pool_release(runner.scope, workspace, bytes);
    return status;
}

static Status run_on_gpu(Run *run, Submission *submission) {
    const Options *options = submission->options;
    Buffer *const *buffers = submission->buffers;
    GpuScope scope;
    TRY(gpu_enter(&scope, submission->plan->device, options->stream));
    Status status = peers_come_before(&scope, options);
    for (int i = 0; i < ROLE_COUNT && status == STATUS_OK; i++) {
        if (buffers[i]) status = buffer_acquire(buffers[i], &scope.stream);
    }
    if (status == STATUS_OK) status = run_with_workspace((Runner){run, &scope, NULL}, submission);
    // Even a failed run may have queued work on them.
    const bool libraries_follow = !options->names_stream || options->peer_count == 0;
    for (int i = 0; i < ROLE_COUNT; i++) {
        const Status marked =
            buffers[i] ? buffer_mark_used(buffers[i], &scope.stream, libraries_follow) : STATUS_OK;
        if (status == STATUS_OK) status = marked;
    }
    const Status followed = peers_come_after(&scope, options);
    gpu_leave(&scope);
    return status == STATUS_OK ? followed : status;
}

Status submit(Submission *submission, Run *run) {
    const Problem *product = submission->chunking ? submission->chunking->problem : NULL;
    run->threads = submission->options->threads;
    run->must_not_stop =
        product && problem_updates_c(product) && !problem_overwrites_input(product);
    const Status status = submission->plan->device == HOST
                              ? run_plan(&(Runner){.run = run}, submission->plan)
                              : run_on_gpu(run, submission);
    submission->has_downloaded = run->has_downloaded;
    return status;
}
