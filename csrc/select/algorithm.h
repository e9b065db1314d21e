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

    // The rest is about the kernels whose rows name it.
    bool keeps_k_in_one_block; // so no cluster may lie along K
    int k_stretch;             // the most times that it lengthens K, where a kernel counts all of K
} Algorithm;

// Those that turn a product into others, for any kernel. The list ends with NULL.
void algorithms_register_reductions(const Algorithm *const reductions[]);

// The first of those that supports the workload, else the kernel's own, or NULL if that does not.
const Algorithm *algorithm_for(const Kernel *kernel, const Workload *work);
