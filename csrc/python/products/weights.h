// A layer's weight, and its gate if it has one. Both are arrays, or both are Quantized.
#pragma once

#include "python/arrays/quantized.h"
#include "python/products/call.h"

typedef struct {
    int count;
    bool are_quantized;
    QuantizedParts parts[2];
} Weights;

Status weights_import(Weights *weights, Call *call);

// Gives the problem its b in the caller's shape, and checks that the gate is like it.
Status weights_describe(Weights *weights, Call *call);

static inline Type weights_type(const Weights *weights, const Problem *problem) {
    return weights->are_quantized ? weights->parts[0].format.type : problem->b.type;
}

// Once the problem has its arithmetic and d, gives it the gate, and any scales and zeros.
void weights_complete(const Weights *weights, Call *call);

// Leaves an epilogue's vector, (features,) or (experts, 1, features), broadcast to the result's
// rows. False if it does not fit.
bool spread_over_rows(View *view, const Problem *problem);
