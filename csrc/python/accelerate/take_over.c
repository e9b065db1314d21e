#include "python/accelerate/take_over.h"

#include "python/bridge.h"

#include <pthread.h>

#include "base/float_mode.h"
#include "base/stack.h"
#include "exec/execute.h"
#include "python/accelerate/float_errors.h"
#include "python/accelerate/gain.h"
#include "python/accelerate/tally.h"
#include "python/inspect/tuned.h"
#include "python/options.h"
#include "python/supervise.h"

typedef struct {
    Context context; // first, so that it leads back to the rest
    Backend *backend;
} Attempt;

// A warning may be an exception, which the program would not have had.
static Status note_failure(void) {
    tally_note_failure(status_message());
    return STATUS_OK;
}

static Status find_tuned(const Context *context, const Problem *problem, int device,
                         Choice *choice) {
    return choose_tuned(choice, problem, &context->options, device, NULL);
}

static Status keep_no_copies(Context *Py_UNUSED(context), Problem *Py_UNUSED(problem),
                             const Choice *Py_UNUSED(choice), int Py_UNUSED(device)) {
    return STATUS_OK;
}

static Status supervise_loop(const Context *context, Submission *submission) {
    *((const Attempt *)context)->backend = submission->chunking->choice->kernel->backend;
    return supervise("accelerate", submission);
}

static Status multiply(const LoopCall *call, const Options *options, Backend *backend,
                       int *float_errors) {
    static const Embedder EMBEDDER = {count_gpus_without_gil, note_failure,  NULL, find_tuned,
                                      keep_no_copies,         supervise_loop};
    Attempt attempt = {{&EMBEDDER, *options, .has_result = true}, backend};
    Problem problem;
    TRY(loop_describe(&problem, call, options));
    const Status status = execute_product(&problem, &attempt.context);
    if (status == STATUS_OK) {
        WITHOUT_GIL(*float_errors = float_errors_of(&problem, attempt.context.options.threads));
    } else if (status != STATUS_RAISED && status != STATUS_TYPE_ERROR) {
        note_failure();
    }
    return status;
}

// `gains` is 0 where the policy takes all.
static Status multiply_somewhere(const LoopCall *call, PyObject *keywords, BackendSet gains,
                                 Backend *backend, int *float_errors) {
    Arguments arguments = {0};
    for (Key key = 0; key < OPTION_COUNT; key++)
        arguments[key] = PyDict_GetItem(keywords, key_names[key]);
    Options options;
    TRY(options_parse(&options, arguments));
    if (gains == GPU_BACKENDS) options.backends = gains;
    const Status status = multiply(call, &options, backend, float_errors);
    if (status == STATUS_OK || status == STATUS_RAISED) return status;

    // The CPU may still be hundreds of times as fast as NumPy.
    options.device = HOST;
    if (!could_gain(call) || !backends_that_gain(call, &options)) return status;
    options_set_backend(&options, BACKEND_NAMES[BACKEND_CPU]);
    return multiply(call, &options, backend, float_errors);
}

static Status multiply_with_gil(const LoopCall *call, BackendSet gains, Backend *backend,
                                int *float_errors) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *keywords = PyObject_CallNoArgs(hooks.accelerated_options);
    const Status status = !keywords ? STATUS_RAISED
                          : keywords == Py_None
                              ? STATUS_UNAVAILABLE
                              : multiply_somewhere(call, keywords, gains, backend, float_errors);
    Py_XDECREF(keywords);
    PyGILState_Release(state);
    return status;
}

// A program may give its threads less than the core needs, and NumPy would still have run.
static bool has_room_on_stack(void) {
    enum { LEAST_BYTES = 256 << 10 };
    static _Thread_local size_t bytes;
    pthread_attr_t attributes;
    if (bytes == 0 && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstacksize(&attributes, &bytes);
        pthread_attr_destroy(&attributes);
    }
    return bytes >= LEAST_BYTES;
}

OWN_FRAME static Status take_if_faster(const LoopCall *call, Policy policy, Backend *backend,
                                       int *float_errors) {
    const Options options = {.device = policy.device, .threads = policy.threads};
    const BackendSet gains = policy.takes_all ? 0 : backends_that_gain(call, &options);
    if (!policy.takes_all && !gains) return STATUS_UNAVAILABLE;
    return multiply_with_gil(call, gains, backend, float_errors);
}

Status take_over(const LoopCall *call, Policy policy, Backend *backend) {
    if (!policy.takes_all && !could_gain(call)) return STATUS_UNAVAILABLE;
    // A finalizer may multiply while the interpreter exits, when the hooks no longer work.
    if (!Py_IsInitialized() || !has_room_on_stack()) return STATUS_UNAVAILABLE;
    // NumPy reads the flags after its last call, and most of ours say nothing about the product.
    enum { WATCHED = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW };
    const int earlier = fetestexcept(WATCHED);
    int float_errors = 0;
    FloatMode callers_mode;
    float_mode_enter(&callers_mode);
    const Status status = take_if_faster(call, policy, backend, &float_errors);
    float_mode_leave(&callers_mode);
    const int wanted = status == STATUS_RAISED ? 0 : earlier | float_errors;
    if (fetestexcept(WATCHED) != wanted) {
        feclearexcept(WATCHED);
        feraiseexcept(wanted);
    }
    return status;
}
