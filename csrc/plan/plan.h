// A plan is a list of steps over one workspace. Making one runs nothing and asks nothing of the
// machine, and running one decides nothing.
#pragma once

#include "plan/step.h"

enum { WORKSPACE_ALIGNMENT = 256 };

// Where chunk after chunk reads the same part of an operand, what an algorithm derives from that
// is made only for the first, in a part of the workspace that outlasts their plans.
typedef struct {
    Role operand;          // as the caller knows it
    int64_t offset, bytes; // no bytes if nothing is retained
    bool is_filled;
} Retained;

typedef struct Plan {
    int device; // the GPU that takes part, or HOST
    int64_t host_workspace_bytes, device_workspace_bytes;
    Step *first, *last;
    int step_count;
    bool works_on_host;
    bool overwrites_input; // so, once it writes its result, it must not be interrupted

    Retained retained;
    int64_t derived_bytes[2]; // that retaining the caller's a or b would take

    const StepGuard *guard; // of the steps that are added while it is set

    // The rest is plan.c's.
    bool is_trial, lacks_steps;
    Step own_step; // so that most products allocate none
} Plan;

// `device` is the GPU to use for kernels or transfers, or HOST if none takes part. plan_clear must
// follow, and leaves it as if it were just begun.
void plan_begin(Plan *plan, int device);
void plan_clear(Plan *plan);

// A trial only counts steps and bytes. It cannot run, and need not be cleared.
void plan_begin_trial(Plan *plan, int device);

// Adding a step cannot fail, but it may spoil the plan. This must pass before its steps are read.
Status plan_check(const Plan *plan);

// The caller fills in the member for its kind. It has no predicate, and runs on `device`.
Step *plan_add(Plan *plan, StepKind kind, int device);

// Makes the steps that follow `step` run only if the predicate holds of these flags.
void plan_predicate_steps_after(const Step *step, Predicate predicate, const View operand_flags[2]);

void plan_reserve(Plan *plan, View *view, int device, int64_t bytes);

// Turns the plan's offsets into addresses, once its workspace on `device` (or HOST) exists.
void plan_bind(Plan *plan, int device, char *workspace);
