// One call of a loop of numpy.matmul: a batch of matrices, all of one type, aligned and in the
// host's byte order. The result overlaps neither operand.
#pragma once

#include "problem/problem.h"

typedef struct {
    Type type;
    int64_t batch, m, n, k;
    char *const *data;     // of a, b and the result
    const intptr_t *steps; // those three's along the batch, and then each one's two others
} LoopCall;

static inline double loop_multiply_adds(const LoopCall *call) {
    return (double)call->batch * (double)call->m * (double)call->n * (double)call->k;
}

// Fails where numpy.matmul takes more than the core does.
Status loop_describe(Problem *problem, const LoopCall *call, const Options *options);
