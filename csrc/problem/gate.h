// A gated product. Where no kernel pairs its sums, it is two: the gate's comes first, and leaves
// its sums for the weight's epilogue.
#pragma once

#include "problem/problem.h"

// Whether it suits the pairing epilogue, which has no weight's scales, and takes the same matrix of
// both weights.
static inline bool problem_may_pair(const Problem *problem) {
    return problem->epilogue.gate == ROLE_BIT(ROLE_GATE) &&
           (problem_experts(problem) == 1 ||
            !problem->b.strides[0] == !problem->views[ROLE_GATE].strides[0]);
}

// The first. Its d has a shape and a type, and lacks the rest.
void problem_of_gate(Problem *gate, const Problem *problem);

// Makes `problem` the second, once the first has its d.
void problem_take_gate_sums(Problem *problem, const View *sums);
