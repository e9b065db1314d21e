// What the caller of the core supplies, beside the problem.
#pragma once

#include "exec/submit.h"

typedef struct Context Context;

// The part that the embedding language plays. All are called on the caller's thread.
typedef struct {
    // gpu_count, whose first call may take a second.
    Status (*count_gpus)(int *count);

    // The CPU takes over from a GPU that cannot be used. The status's message has the cause.
    Status (*warn_of_unusable_gpu)(void);

    // Gives a dense view of `bytes` its address, and the context its buffer.
    Status (*allocate_result)(Context *context, Role output, View *result, int64_t bytes,
                              bool comes_from_gpu);

    // Leaves the choice without a kernel if the product was never tuned.
    Status (*find_tuned)(const Context *context, const Problem *problem, int device,
                         Choice *choice);

    // May replace operands with copies that it keeps in the form that the choice reads.
    Status (*reuse_packed)(Context *context, Problem *problem, const Choice *choice, int device);

    // Calls submit, with a Run by which it follows the work and can stop it.
    Status (*supervise)(const Context *context, Submission *submission);
} Embedder;

struct Context {
    const Embedder *embedder;
    Options options;             // with the stream
    Buffer *buffers[ROLE_COUNT]; // of the arrays that are on a GPU, by the caller's roles
    bool has_result;             // if not, d has only its shape, and is to be allocated
};
