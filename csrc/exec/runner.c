#include "exec/runner.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cpu/combine.h"
#include "host/copy.h"

static Status run_step(Run *run, const Plan *plan, const Step *step) {
    if (step->to.device != HOST || step->from.device != HOST) return run->gpu_step(run, plan, step);
    if (step->kind == STEP_MULTIPLY) {
        const Kernel *kernel = plan->choice.kernel;
        return kernel->cpu.drive(kernel, &plan->problem, run);
    }
    if (step->kind == STEP_COMBINE)
        return combine_on_host(&plan->combination, &step->to, &step->from, run);
    if (host_copy(&step->to, &step->from, run->threads) && step->reads_input) {
        run->overflowed = true;
    }
    return STATUS_OK;
}

Status run_plan(Run *run, Plan *plan) {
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
    for (int i = 0; i < plan->step_count && status == STATUS_OK; i++) {
        const Step *step = &plan->steps[i];
        if (plan->overwrites_input && step->kind == STEP_COPY && !step->reads_input) {
            run->must_not_stop = true;
        }
        status = run_step(run, plan, step);
    }
    free(workspace);
    return status;
}
