#include "python/products/run.h"

#include "exec/execute.h"
#include "python/arrays/packed_copies.h"
#include "python/inspect/tuned.h"
#include "python/products/packed_weight.h"
#include "python/products/results.h"
#include "python/supervise.h"

static Status find_tuned(const Context *context, const Problem *problem, int device,
                         Choice *choice) {
    return choose_tuned(choice, problem, &context->options, device,
                        ((const Call *)context)->arguments[KEY_CANDIDATE]);
}

static Status reuse_packed(Context *context, Problem *Py_UNUSED(problem), const Choice *choice,
                           int device) {
    Call *call = (Call *)context;
    return call->product->has_weight ? use_packed_weights(call, choice, device) : STATUS_OK;
}

static Status supervise_call(const Context *context, Submission *submission) {
    const Call *call = (const Call *)context;
    PyObject *lender = array_lender(call->out);
    TRY(note_write(lender ? lender : call->foreign[ROLE_D]));
    PyObject *workspace = NULL;
    TRY(call_borrow_workspace(call, submission, &workspace));
    const Status status = supervise(call->function, submission);
    Py_XDECREF(workspace);
    return status;
}

Status call_fill_context(Call *call) {
    static const Embedder EMBEDDER = {count_gpus_without_gil, warn_once_of_unusable_gpu,
                                      call_allocate_result,   find_tuned,
                                      reuse_packed,           supervise_call};
    Context *context = &call->context;
    context->embedder = &EMBEDDER;
    context->has_result = call->out != NULL;
    for (Role role = 0; role < ROLE_COUNT; role++)
        context->buffers[role] = buffer_of(call->arrays[role]);
    if (!is_given(call->arguments[KEY_PARTITION])) return STATUS_OK;
    Partition *forced = &call->forced;
    context->options.partition = forced;
    return raised_unless(PyArg_Parse(call->arguments[KEY_PARTITION], "((iii)l)", &forced->cluster.m,
                                     &forced->cluster.n, &forced->cluster.k, &forced->slices));
}

Status call_run(Call *call, PyObject **result) {
    Context *context = &call->context;
    TRY(call_fill_context(call));
    TRY(arrays_follow_streams(&context->options, call->arrays, ROLE_COUNT));
    const Status status = execute_product(&call->problem, context);
    // Afterwards, since another call may have packed it while it was being written.
    if (context->has_result) packed_copies_drop(context->buffers[ROLE_D]);
    TRY(status);
    return call_deliver(call, result);
}
