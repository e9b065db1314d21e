#include "exec/gpu_runner.h"

#include "exec/pipeline.h"
#include "gpu/memory/pool.h"
#include "gpu/runtime/peers.h"
#include "gpu/steps.h"
#include "host/result_pool.h"

typedef struct {
    GpuScope scope;
    Link *link; // NULL if nothing crosses it
} Context;

static Status transfer(Link *link, const Plan *plan, const Step *step) {
    const Direction direction = step_uploads(step) ? UP : DOWN;
    TRY((direction == UP ? link_upload : link_download)(link, &step->to, &step->from));
    // Uploads that follow each other are filled side by side.
    const Step *next = step + 1;
    if (direction == UP && next < plan->steps + plan->step_count && step_uploads(next))
        return STATUS_OK;
    const int64_t ticket = link_ticket(link, direction);
    while (!link_is_done(link, direction, ticket)) TRY(link_advance(link, true));
    return STATUS_OK;
}

static Status run_step(Run *run, const Plan *plan, const Step *step) {
    const Context *context = run->gpu_context;
    const Stream *stream = &context->scope.stream;
    TRY(step_works_on_host(step) ? transfer(context->link, plan, step)
                                 : gpu_launch_step(&context->scope, plan, step));
    if (!run->waits_after_each_step || stream->capturing) return STATUS_OK;
    return runtime.synchronize_stream(stream->handle);
}

static Status run_tiles_in_turn(Run *run, const Tiling *tiling, const Workspace *workspace) {
    Walk walk;
    Plan plan;
    for (walk_begin(&walk, tiling, false); walk_next(&walk, &plan);) {
        TRY(bind_tile(&plan, &walk, workspace));
        TRY(run_plan(run, &plan));
        run->multiply_adds = walk.multiply_adds;
        TRY(run_check_in(run));
    }
    return STATUS_OK;
}

static Status end_detour(Run *run, const Tiling *tiling, const Workspace *workspace) {
    View detour = tiling->detour;
    view_bind(&detour, detour.device,
              detour.device == HOST ? workspace->on_host : workspace->on_device);
    Plan plan;
    plan_copy(&plan, &tiling->problem->d, &detour);
    return run_plan(run, &plan);
}

static bool is_tiled(const Tiling *tiling) { return tiling && tiling->is_cut; }

static Status run_over_link(Run *run, Plan *plan, const Tiling *tiling,
                            const Workspace *workspace) {
    Context *context = run->gpu_context;
    const bool crosses_link = plan_works_on_host(plan);
    const bool overlaps = crosses_link && is_tiled(tiling) && !run->waits_after_each_step;
    if (crosses_link) TRY(link_open(&context->link, &context->scope, run, overlaps));
    const Status status = overlaps           ? pipeline_run(context->link, tiling, workspace)
                          : is_tiled(tiling) ? run_tiles_in_turn(run, tiling, workspace)
                                             : run_plan(run, plan);
    return crosses_link ? link_close(context->link, status) : status;
}

static Status run_in_workspace(Run *run, Plan *plan, const Tiling *tiling, char *on_device) {
    Workspace workspace = {on_device, NULL};
    if (!is_tiled(tiling)) plan_bind(plan, plan->device, on_device);
    if (!is_tiled(tiling) || !tiling->has_detour)
        return run_over_link(run, plan, tiling, &workspace);

    if (tiling->detour.device == HOST) {
        workspace.on_host = results_allocate(view_span(&tiling->detour));
        if (!workspace.on_host) {
            return fail(STATUS_OUT_OF_MEMORY,
                        "out overlaps an input, and there is no host memory for a copy of it");
        }
    }
    Status status = run_over_link(run, plan, tiling, &workspace);
    if (status == STATUS_OK) status = end_detour(run, tiling, &workspace);
    if (workspace.on_host) results_free(workspace.on_host);
    return status;
}

static Status allocate_workspace(const GpuScope *scope, const Plan *plan, Tiling *tiling,
                                 char **workspace, int64_t *bytes) {
    while (true) {
        *bytes = is_tiled(tiling) ? tiling_workspace_bytes(tiling) : plan->device_workspace_bytes;
        const Status status = *bytes > 0 ? pool_allocate(scope, *bytes, workspace) : STATUS_OK;
        if (status != STATUS_OUT_OF_MEMORY || !tiling || scope->stream.capturing) return status;
        int64_t free_bytes = 0;
        TRY(runtime.free_memory(&free_bytes));
        if (!tiling_fit(tiling, tiling_budget(smaller(free_bytes, *bytes)))) return status;
    }
}

static Status run_with_workspace(Run *run, Plan *plan, Tiling *tiling, const GpuScope *scope) {
    char *workspace = NULL;
    int64_t bytes = 0;
    TRY(allocate_workspace(scope, plan, tiling, &workspace, &bytes));
    const Status status = run_in_workspace(run, plan, tiling, workspace);
    if (bytes > 0) pool_release(scope, workspace, bytes);
    return status;
}

Status gpu_run_plan(Run *run, Plan *plan, Tiling *tiling, const Options *options,
                    Buffer *const buffers[], int buffer_count) {
    Context context = {.link = NULL};
    const GpuScope *scope = &context.scope;
    TRY(gpu_enter(&context.scope, plan->device, options->stream));
    run->gpu_step = run_step;
    run->gpu_context = &context;

    Status status = peers_come_before(&context.scope, options);
    for (int i = 0; i < buffer_count && status == STATUS_OK; i++) {
        if (buffers[i]) status = buffer_acquire(buffers[i], &scope->stream);
    }
    if (status == STATUS_OK) status = run_with_workspace(run, plan, tiling, scope);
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
