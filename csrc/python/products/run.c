#include "python/products/run.h"

#include <inttypes.h>

#include "base/integers.h"
#include "exec/in_place.h"
#include "host/thread_pool.h"
#include "plan/chunking/loop_nest.h"
#include "python/arrays/host_array.h"
#include "python/arrays/packed_copies.h"
#include "python/arrays/streams.h"
#include "python/inspect/plan_fields.h"
#include "python/inspect/tuned.h"
#include "python/options.h"
#include "python/products/execute.h"
#include "python/products/packed_weight.h"

// The one GPU that the arrays are on, or HOST.
static Status find_arrays_gpu(const Call *call, int *device) {
    const char *first = NULL;
    *device = HOST;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        if (!buffer_of(call->arrays[role])) continue;
        const int found = ((Array *)call->arrays[role])->view.device;
        const char *name = role_name(&call->problem, role);
        if (first && found != *device) {
            return fail(STATUS_VALUE_ERROR,
                        "%s is on GPU %d and %s on GPU %d; move one with to_device", first, *device,
                        name, found);
        }
        if (call->options.device >= 0 && found != call->options.device) {
            return fail(STATUS_VALUE_ERROR, "device is %d, but %s is on GPU %d",
                        call->options.device, name, found);
        }
        first = name;
        *device = found;
    }
    if (*device != HOST) return gpu_check(*device);
    // A wrong index must not go unnoticed until a product is large enough to need the GPU.
    return call->options.device > 0 ? gpu_check(call->options.device) : STATUS_OK;
}

// `*device` comes in as the arrays' GPU, and goes out as the one that takes part.
static Status find_gpu_to_multiply_on(const Call *call, int *device, const GpuTraits **gpu) {
    const Options *options = &call->options;
    *gpu = NULL;
    if (!wants_gpu(&call->problem, options, NULL)) return STATUS_OK;
    if (options->device == HOST) {
        return fail(STATUS_VALUE_ERROR, "device is 'cpu', but backend='%s' needs a GPU",
                    options->backend_name);
    }
    if (*device == HOST && options->backends == ANY_BACKEND) {
        TRY(device_or_host(options, device));
    } else if (*device == HOST) {
        *device = options->device == DEFAULT_DEVICE ? 0 : options->device;
        TRY(gpu_check(*device));
    }
    if (*device != HOST) *gpu = &gpu_description(*device)->traits;
    return STATUS_OK;
}

// How a call is to run.
typedef struct {
    int device;           // the GPU that takes part, or HOST
    const GpuTraits *gpu; // the one that multiplies, or NULL
    int64_t memory_bytes; // of that one, or 0
    Partition forced;
    Choice choice;
    Plan plan;
    Chunking chunking;
    bool has_changed_input; // so it cannot be run again
} Course;

// A new result is in C order, where the first operand is.
static Status lay_out_new_result(Problem *p, int64_t *bytes) {
    p->d.data = NULL;
    p->d.type = p->arithmetic.result;
    p->d.device = p->a.device;
    p->d.swapped = p->d.in_workspace = p->d.is_staged = false;
    *bytes = view_lay_out(&p->d);
    return view_admit_new(&p->d, "the result");
}

// For a product of host arrays.
static Status move_to_cpu(Call *call, Course *course, const char *reason) {
    course->device = HOST;
    course->gpu = NULL;
    course->memory_bytes = 0;
    call->options.backends = ANY_BACKEND;
    TRY(choose_kernel(&course->choice, &call->problem, &call->options, NULL));
    course->choice.reason = reason;
    return STATUS_OK;
}

// The course's device comes in as the arrays' GPU. Its `gpu` is NULL, or one to pretend to have.
static Status choose(Call *call, Course *course) {
    Options *options = &call->options;
    problem_normalize(&call->problem);
    if (problem_views_on_host(&call->problem) > 0 || !(options->backends & GPU_BACKENDS)) {
        TRY(options_settle_threads(options));
        // Counting the CPUs is a system call, which each estimate and each step would repeat.
        if (problem_multiply_adds(&call->problem) > 1 << 20)
            options->threads = threads_for(options->threads, MAX_THREADS);
    }
    if (!course->gpu) {
        TRY(find_gpu_to_multiply_on(call, &course->device, &course->gpu));
        if (course->gpu && !wants_gpu(&call->problem, options, course->gpu))
            return move_to_cpu(call, course, "the CPU is faster than this GPU and its link here");
        if (course->gpu) course->memory_bytes = gpu_description(course->device)->memory_bytes;
        if (course->gpu && !is_given(call->arguments[KEY_PARTITION])) {
            TRY(choose_winner(&course->choice, call, course->device));
            if (course->choice.kernel) return STATUS_OK;
        }
    }
    if (is_given(call->arguments[KEY_PARTITION])) {
        Cluster *cluster = &course->forced.cluster;
        TRY(raised_unless(PyArg_Parse(call->arguments[KEY_PARTITION], "((iii)l)", &cluster->m,
                                      &cluster->n, &cluster->k, &course->forced.slices)));
        options->partition = &course->forced;
    }
    return choose_kernel(&course->choice, &call->problem, options, course->gpu);
}

static Status plan_choice(const Call *call, Course *course) {
    plan_begin(&course->plan, course->device);
    plan_product(&course->plan, &call->problem, &course->choice);
    Chunking *chunking = &course->chunking;
    chunking->problem = &call->problem;
    chunking->whole = &course->plan;
    chunking->options = &call->options;
    chunking->gpu = course->gpu;
    chunking->is_cut = false;
    if (course->memory_bytes == 0) return STATUS_OK;

    const int64_t limit = call->options.memory_limit, room = chunking_budget(course->memory_bytes);
    const bool is_limited = limit > 0 && limit < room;
    if (chunking_fit(chunking, is_limited ? limit : room)) return STATUS_OK;
    const int64_t least =
        min(chunking_workspace_bytes(chunking), course->plan.device_workspace_bytes);
    if (!is_limited) {
        return fail(STATUS_OUT_OF_MEMORY,
                    "this product needs %" PRId64 " bytes on a GPU that has %" PRId64, least,
                    course->memory_bytes);
    }
    return fail(STATUS_VALUE_ERROR,
                "memory_limit is %" PRId64 ", but this product needs %" PRId64 " bytes", limit,
                least);
}

static bool could_do_without_scheme(const Call *call, const Course *course) {
    return course->choice.kernel->scheme != SCHEME_NONE &&
           (call->options.backends & BACKEND_BIT(BACKEND_SIMT));
}

static Status plan_for_simt(Call *call, Course *course) {
    call->options.backends = BACKEND_BIT(BACKEND_SIMT);
    TRY(choose_kernel(&course->choice, &call->problem, &call->options, course->gpu));
    return plan_choice(call, course);
}

// A scheme needs more memory than simt, and is slower in small chunks.
static Status make_plan(Call *call, Course *course) {
    const double LEAST_MULTIPLY_ADDS = 1 << 28;
    call->problem.spares_c =
        should_spare_c(&call->problem, &course->choice, course->gpu, call->options.threads);
    const Status status = plan_choice(call, course);
    if (!could_do_without_scheme(call, course)) return status;
    const Chunking *chunking = &course->chunking;
    const bool is_cramped =
        status != STATUS_OK || (call->options.memory_limit > 0 && chunking->is_cut &&
                                problem_multiply_adds(&call->problem) <
                                    LEAST_MULTIPLY_ADDS * count_all_chunks(&chunking->nest));
    return is_cramped ? plan_for_simt(call, course) : STATUS_OK;
}

static Status execute_course(const Call *call, Course *course) {
    const Problem *p = &call->problem;
    PyObject *lender = array_lender(call->out);
    TRY(note_write(lender ? lender : call->foreign[ROLE_D]));
    Execution execution = {call->function, &course->plan, &course->chunking,
                           &call->options, call->arrays,  (int)problem_roles(p),
                           false};
    const Status status = execute(&execution);
    course->has_changed_input = status != STATUS_OK && execution.has_downloaded &&
                                (problem_updates_c(p) || problem_overwrites_input(p));
    return status;
}

// Where the product runs decides what memory is best for its result.
static Status choose_and_allocate(Call *call, Course *course) {
    int64_t bytes = 0;
    TRY(lay_out_new_result(&call->problem, &bytes));
    View result;
    view_copy(&result, &call->problem.d);
    TRY(choose(call, course));
    if (is_device_array(call->a)) {
        TRY(array_allocate(&result, bytes, call->options.stream, &call->out));
    } else {
        TRY(host_array_allocate(&result, course->gpu != NULL, &call->out));
        result.data = PyArray_DATA((PyArrayObject *)call->out);
    }
    call->problem.d.data = result.data;
    return STATUS_OK;
}

static Status plan_and_execute(Call *call, Course *course) {
    TRY(make_plan(call, course));
    const Status status = execute_course(call, course);
    // On the device alone, only the workspace can have been lacking, so nothing has run.
    if (status != STATUS_OUT_OF_MEMORY || !could_do_without_scheme(call, course) ||
        plan_works_on_host(&course->plan))
        return status;
    TRY(plan_for_simt(call, course));
    return execute_course(call, course);
}

// Others may have filled the GPU, or taken it, since it was chosen.
static Status run_anywhere(Call *call, Course *course) {
    const Problem *p = &call->problem;
    const bool may_move = course->gpu && call->options.backends == ANY_BACKEND &&
                          !p->is_reproducible && problem_views_on_host(p) == (int)problem_roles(p);
    const Status status = plan_and_execute(call, course);
    if (!may_move || course->has_changed_input ||
        (status != STATUS_OUT_OF_MEMORY && status != STATUS_UNAVAILABLE))
        return status;
    TRY(warn_once_of_unusable_gpu());
    TRY(move_to_cpu(call, course, "the GPU is full or taken"));
    return plan_and_execute(call, course);
}

Status call_run(Call *call, PyObject **result) {
    Course course;
    course.gpu = NULL;
    course.memory_bytes = 0;
    course.has_changed_input = false;
    TRY(find_arrays_gpu(call, &course.device));
    TRY(streams_follow(&call->options, call->arrays, (int)problem_roles(&call->problem)));
    const bool has_out = call->out != NULL;
    TRY(has_out ? choose(call, &course) : choose_and_allocate(call, &course));
    if (call->problem.is_layer && course.gpu)
        TRY(use_packed_weight(call, &course.choice, course.device));
    const Status status = run_anywhere(call, &course);
    // Afterwards, since another call may have packed it while it was being written.
    if (has_out) packed_copies_drop(buffer_of(call->out));
    TRY(status);

    *result = Py_NewRef(has_out ? call->arguments[KEY_OUT] : call->out);
    if (!has_out && !is_device_array(*result)) *result = PyArray_Return((PyArrayObject *)*result);
    return raised_unless(*result);
}

Status call_explain(Call *call, PyObject **fields) {
    Course course = {0};
    TRY(find_arrays_gpu(call, &course.device));
    if (!call->out) TRY(lay_out_new_result(&call->problem, &(int64_t){0}));
    // Lets tests plan for a GPU that is not at hand. Without a size of memory, nothing is chunked.
    PyObject *pretend = call->arguments[KEY_PRETEND_GPU];
    GpuTraits pretended = {.megahertz = 1980, .float64_slowdown = 2, .link_megabytes = 64000};
    if (pretend) {
        TRY(raised_unless(PyArg_ParseTuple(pretend, "iii|li", &pretended.architecture,
                                           &pretended.multiprocessors, &pretended.shared_bytes,
                                           &course.memory_bytes, &pretended.float64_slowdown)));
        course.gpu = &pretended;
        course.device = 0;
    }
    TRY(choose(call, &course));
    TRY(make_plan(call, &course));
    *fields = plan_fields(&course.chunking);
    return raised_unless(*fields);
}

Status call_survey(Call *call, PyObject **survey) {
    Options *options = &call->options;
    if (!(options->backends & GPU_BACKENDS) || options->device == HOST) {
        return fail(STATUS_VALUE_ERROR, "only a GPU's kernels are tuned, but %s is '%s'",
                    options->device == HOST ? "device" : "backend",
                    options->device == HOST ? "cpu" : options->backend_name);
    }
    options->backends &= GPU_BACKENDS; // however small the product is
    int device = HOST;
    const GpuTraits *gpu = NULL;
    TRY(find_arrays_gpu(call, &device));
    if (!call->out) TRY(lay_out_new_result(&call->problem, &(int64_t){0}));
    problem_normalize(&call->problem);
    TRY(find_gpu_to_multiply_on(call, &device, &gpu));
    if (problem_multiply_adds(&call->problem) == 0)
        return fail(STATUS_VALUE_ERROR, "an axis is empty or alpha is 0, so no kernel would run");
    Choice untuned;
    TRY(choose_kernel(&untuned, &call->problem, options, gpu));
    *survey = survey_candidates(call, device, &untuned);
    return raised_unless(*survey);
}
