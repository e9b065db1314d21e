// What the algorithms that split their operands share. The components lie one after another along a
// lengthened K, so a kernel's loads need no change.
#pragma once

#include "plan/plan.h"
#include "select/workload.h"

typedef struct {
    // K is cut into blocks, and each block becomes one for each component.
    int64_t block;
    int counts[2];
    RealForm forms[2];

    // Of a and of b, from plan_split_operands.
    View views[2], flags[2];
    View largest[2]; // the magnitudes by which lines are scaled, if the components are float16
    Major majors[2];
} Components;

// The operands are on the GPU, and the block, the counts and the forms are filled in.
void plan_split_operands(Plan *plan, const Problem *problem, const Kernel *kernel,
                         Components *components);

// Makes a multiply step's kernel read components that are laid out so, under `predicate`.
void step_reads_components(Step *step, const Components *components, Predicate predicate);

// In cycles: the kernel's, and those of the launches around it with their passes over the operands
// and over `diagonals` matrices of int32.
double split_cost(const Choice *choice, const Workload *work, int diagonals);
