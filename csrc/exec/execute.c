#include "exec/execute.h"

#include <inttypes.h>
#include <stdlib.h>

#include "exec/in_place.h"
#include "exec/placement.h"
#include "host/thread_pool.h"
#include "plan/algorithms/algorithms.h"
#include "plan/chunking/fit.h"
#include "plan/product.h"
#include "select/choice.h"

// A new result is in C order, where the first operand is.
static Status lay_out_new_result(Problem *p) {
    p->has_new_result = true;
    FOR_EACH_ROLE (output, problem_outputs(p)) {
        View *view = &p->views[output];
        view->data = NULL;
        view->type = problem_output_type(p, output);
        view->device = p->a.device;
        view->swapped = view->in_workspace = view->is_staged = false;
        view_lay_out(view);
        TRY(view_admit_new(view, "the result"));
    }
    return STATUS_OK;
}

Status execution_begin(Execution **execution, Problem *problem, Context *context) {
    Execution *e = *execution = malloc(sizeof *e); // it would fill a quarter of a small stack
    if (!e) return fail(STATUS_OUT_OF_MEMORY, "out of host memory");
    memset(e, 0, offsetof(Execution, plan));
    e->problem = problem;
    e->context = context;
    plan_begin(&e->plan, HOST);
    problem->is_reproducible = context->options.is_reproducible;
    TRY(find_arrays_gpu(problem, context, &e->device));
    return context->has_result ? STATUS_OK : lay_out_new_result(problem);
}

void execution_end(Execution *e) {
    if (e) plan_clear(&e->plan);
    free(e);
}

void execution_pretend(Execution *e, const GpuTraits *gpu, int64_t memory_bytes) {
    e->device = 0;
    e->gpu = gpu;
    e->memory_bytes = memory_bytes;
}

// For a product of host arrays.
static Status move_to_cpu(Execution *e, const char *reason) {
    e->device = HOST;
    e->gpu = NULL;
    e->memory_bytes = 0;
    e->context->options.backends = ANY_BACKEND;
    TRY(choose_kernel(&e->choice, e->problem, &e->context->options, NULL));
    e->choice.reason = reason;
    return STATUS_OK;
}

static Status choose(Execution *e) {
    Problem *p = e->problem;
    Options *options = &e->context->options;
    problem_normalize(p);
    if (problem_roles_on_host(p) || !(options->backends & GPU_BACKENDS)) {
        TRY(options_settle_threads(options));
        // Counting the CPUs is a system call, which each estimate and each step would repeat.
        if (problem_multiply_adds(p) > 1 << 20)
            options->threads = threads_for(options->threads, MAX_THREADS);
    }
    if (e->gpu) return choose_kernel(&e->choice, p, options, e->gpu);
    TRY(find_gpu_to_multiply_on(p, e->context, &e->device, &e->gpu));
    if (e->gpu) {
        if (!wants_gpu(p, options, e->gpu))
            return move_to_cpu(e, "the CPU is faster than this GPU and its link here");
        e->memory_bytes = gpu_description(e->device)->memory_bytes;
        if (!options->partition && !problem_is_nearest(p))
            TRY(e->context->embedder->find_tuned(e->context, p, e->device, &e->choice));
    }
    return e->choice.kernel ? STATUS_OK : choose_kernel(&e->choice, p, options, e->gpu);
}

static Status fit_into_memory(Execution *e) {
    Chunking *chunking = &e->chunking;
    const int64_t limit = e->context->options.memory_limit, room = chunking_budget(e->memory_bytes);
    const bool is_limited = limit > 0 && limit < room;
    if (chunking_fit(chunking, is_limited ? limit : room)) return STATUS_OK;
    const int64_t least = min(chunking_workspace_bytes(chunking), e->plan.device_workspace_bytes);
    if (!is_limited) {
        return fail(STATUS_OUT_OF_MEMORY,
                    "this product needs %" PRId64 " bytes on a GPU that has %" PRId64, least,
                    e->memory_bytes);
    }
    return fail(STATUS_VALUE_ERROR,
                "memory_limit is %" PRId64 ", but this product needs %" PRId64 " bytes", limit,
                least);
}

static Status plan_choice(Execution *e) {
    plan_clear(&e->plan);
    plan_begin(&e->plan, e->device);
    plan_product(&e->plan, e->problem, &e->choice);
    Chunking *chunking = &e->chunking;
    chunking->problem = e->problem;
    chunking->choice = &e->choice;
    chunking->whole = &e->plan;
    chunking->options = &e->context->options;
    chunking->gpu = e->gpu;
    chunking->is_cut = false;
    TRY(plan_check(&e->plan));
    return e->memory_bytes > 0 ? fit_into_memory(e) : STATUS_OK;
}

// Any other algorithm needs more memory than simt's, and is slower in small chunks, unless it reads
// a quantized weight as it is stored.
static bool could_multiply_directly(const Execution *e) {
    const Algorithm *algorithm = e->choice.kernel->algorithm;
    return algorithm != &DIRECT && !algorithm->weight_types && !e->choice.fallback.kernel &&
           (e->context->options.backends & BACKEND_BIT(BACKEND_SIMT));
}

static Status plan_for_simt(Execution *e) {
    e->context->options.backends = BACKEND_BIT(BACKEND_SIMT);
    TRY(choose_kernel(&e->choice, e->problem, &e->context->options, e->gpu));
    return plan_choice(e);
}

// The result's bits are then those of a product whose proof fails.
static bool fall_back(Execution *e) {
    if (!e->choice.fallback.kernel || e->context->options.kernel) return false;
    e->choice = choice_fallback(&e->choice);
    return true;
}

static Status make_plan(Execution *e) {
    const double LEAST_MULTIPLY_ADDS = 1 << 28;
    const Options *options = &e->context->options;
    e->problem->spares_c = should_spare_c(e->problem, &e->choice, e->gpu, options->threads);
    Status status = plan_choice(e);
    if (status != STATUS_OK && fall_back(e)) status = plan_choice(e);
    if (!could_multiply_directly(e)) return status;
    const bool is_cramped =
        status != STATUS_OK || (options->memory_limit > 0 && e->chunking.is_cut &&
                                problem_multiply_adds(e->problem) <
                                    LEAST_MULTIPLY_ADDS * count_all_chunks(&e->chunking.nest));
    return is_cramped ? plan_for_simt(e) : STATUS_OK;
}

Status execution_plan(Execution *e) {
    TRY(choose(e));
    return make_plan(e);
}

Status execution_choose_untuned(Execution *e) {
    Options *options = &e->context->options;
    options->backends &= GPU_BACKENDS;
    problem_normalize(e->problem);
    TRY(find_gpu_to_multiply_on(e->problem, e->context, &e->device, &e->gpu));
    return choose_kernel(&e->choice, e->problem, options, e->gpu);
}

static Status run(Execution *e) {
    const Context *context = e->context;
    Submission submission = {&e->plan, &e->chunking, &context->options,
                             .buffers = context->buffers};
    const Status status = context->embedder->supervise(context, &submission);
    e->lacked_workspace = !submission.has_started;
    e->has_changed_input = status != STATUS_OK && submission.has_downloaded &&
                           (problem_updates_c(e->problem) || problem_overwrites_input(e->problem));
    return status;
}

static bool lacked_workspace(const Execution *e, Status status) {
    return status == STATUS_OUT_OF_MEMORY && e->lacked_workspace;
}

static Status plan_and_run(Execution *e) {
    TRY(make_plan(e));
    Status status = run(e);
    if (lacked_workspace(e, status) && fall_back(e)) {
        TRY(make_plan(e));
        status = run(e);
    }
    if (!lacked_workspace(e, status) || !could_multiply_directly(e) || e->plan.works_on_host)
        return status;
    TRY(plan_for_simt(e));
    return run(e);
}

// Others may have filled the GPU, or taken it, since it was chosen.
static Status run_anywhere(Execution *e) {
    const bool may_move = e->gpu && e->context->options.backends == ANY_BACKEND &&
                          !e->problem->is_reproducible && problem_is_on_host(e->problem);
    const Status status = plan_and_run(e);
    if (!may_move || e->has_changed_input ||
        (status != STATUS_OUT_OF_MEMORY && status != STATUS_UNAVAILABLE))
        return status;
    TRY(e->context->embedder->warn_of_unusable_gpu());
    TRY(move_to_cpu(e, "the GPU is full or taken"));
    return plan_and_run(e);
}

// Where the product runs decides what memory is best for its result.
static Status choose_and_allocate(Execution *e) {
    View result; // in the caller's shape
    view_copy(&result, &e->problem->d);
    TRY(choose(e));
    FOR_EACH_ROLE (output, problem_outputs(e->problem)) {
        result.type = problem_output_type(e->problem, output);
        TRY(e->context->embedder->allocate_result(e->context, output, &result,
                                                  view_lay_out(&result), e->gpu != NULL));
        e->problem->views[output].data = result.data;
    }
    return STATUS_OK;
}

Status execute_product(Problem *problem, Context *context) {
    Execution *e = NULL;
    Status status = execution_begin(&e, problem, context);
    if (status == STATUS_OK) status = context->has_result ? choose(e) : choose_and_allocate(e);
    if (status == STATUS_OK && e->gpu)
        status = context->embedder->reuse_packed(context, problem, &e->choice, e->device);
    if (status == STATUS_OK) status = run_anywhere(e);
    execution_end(e);
    return status;
}
