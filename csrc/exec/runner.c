#include "exec/runner.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cpu/quantize.h"
#include "gpu/steps.h"
#include "host/copy.h"

static Status run_on_host(Run *run, const Step *step) {
    if (step->kind == STEP_MULTIPLY) {
        const Kernel *kernel = step->multiply.choice.kernel;
        return kernel->cpu.drive(kernel, &step->multiply.problem, run);
    }
    const Move *move = &step->move;
    if (step->kind == STEP_QUANTIZE) {
        const QuantizedView to = move_quantized(move, &move->to);
        return cpu_quantize(&to, &move->from, run);
    }
    if (step->kind == STEP_DEQUANTIZE) {
        const QuantizedView from = move_quantized(move, &move->from);
        return cpu_dequantize(&move->to, &from, run);
    }
    run->overflowed |= host_copy(&move->to, &move->from, run->threads) && move->reads_input;
    return STATUS_OK;
}

static Status transfer(TransferQueue *queue, const Step *step) {
    const Direction direction = step->kind == STEP_UPLOAD ? UP : DOWN;
    TRY((direction == UP ? transfers_upload : transfers_download)(queue, &step->move.to,
                                                                  &step->move.from));
    // Uploads that follow each other are filled side by side.
    if (direction == UP && step->next && step->next->kind == STEP_UPLOAD) return STATUS_OK;
    const int64_t ticket = transfers_ticket(queue, direction);
    while (!transfers_are_done(queue, direction, ticket)) TRY(transfers_advance(queue, true));
    return STATUS_OK;
}

static Status run_step(const Runner *runner, const Step *step) {
    if (step->runs_on_host) return run_on_host(runner->run, step);
    TRY(step_is_transfer(step) ? transfer(runner->queue, step)
                               : gpu_launch_step(runner->scope, step));
    const Stream *stream = &runner->scope->stream;
    if (!runner->run->waits_after_each_step || stream->capturing) return STATUS_OK;
    return runtime.synchronize_stream(stream->handle);
}

Status run_plan(const Runner *runner, Plan *plan) {
    TRY(plan_check(plan));
    char *workspace = NULL;
    if (plan->host_workspace_bytes > 0) {
        workspace = malloc(plan->host_workspace_bytes);
        if (!workspace) {
            return fail(STATUS_OUT_OF_MEMORY, "cannot allocate %" PRId64 " bytes of host workspace",
                        plan->host_workspace_bytes);
        }
        plan_bind(plan, HOST, workspace);
    }
    Status status = STATUS_OK;
    for (const Step *step = plan->first; step && status == STATUS_OK; step = step->next) {
        if (plan->overwrites_input && step_is_move(step) && !step->move.reads_input)
            runner->run->must_not_stop = true;
        status = run_step(runner, step);
    }
    free(workspace);
    return status;
}
