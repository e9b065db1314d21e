// A way to make a product out of launches. The rows are in plan/algorithms.
#pragma once

#include "select/workload.h"

struct Plan;

typedef struct Algorithm {
    // The longest slice of K with which it gives what the workload demands, or 0 if it cannot.
    // For a CPU kernel, the workload has only its arithmetic.
    int64_t (*supports)(const Kernel *kernel, const Workload *work);

    // Of all its steps on a GPU, in a multiprocessor's cycles.
    double (*cost)(const Choice *choice, const Workload *work);

    // Adds the steps that bring an operand, from anywhere, into the form that `emit` reads. Chunks
    // that share an operand share that form.
    void (*prepare)(struct Plan *plan, Problem *problem, const Choice *choice, Role operand);

    // Adds the steps from there to d. The epilogue's arrays are where the kernel runs. It may
    // change the problem.
    void (*emit)(struct Plan *plan, Problem *problem, const Choice *choice);

    // If it is accurate only where the GPU can prove that: the cycles that it takes to find out.
    // Its choices then have a fallback.
    double (*proof_cost)(const Choice *choice, const Workload *work);

    // If it is only for a quantized weight, which it reads as it is stored: the types of that. For
    // any other algorithm, operands in groups are dequantized first.
    TypeSet weight_types;
    bool keeps_k_in_one_block;  // so no cluster may lie along K
    bool rounds_asymmetrically; // so a sum of x @ x.T may differ from its mirror image
    int k_stretch; // the most times that it lengthens K, where a kernel counts all of K
} Algorithm;

static inline bool kernel_needs_proof(const Kernel *kernel) {
    return kernel && kernel->algorithm->proof_cost;
}

static inline bool kernel_supports(const Kernel *kernel, const Workload *work) {
    return (kernel_is_on_host(kernel) || workload_launchers(work, kernel)[EPILOGUE_LINEAR]) &&
           kernel->algorithm->supports(kernel, work) > 0;
}
