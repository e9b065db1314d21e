// Turns the steps of a plan that stay on the GPU into launches.
#pragma once

#include "gpu/runtime/device.h"
#include "plan/plan.h"

Status gpu_launch_step(const GpuScope *scope, const Plan *plan, const Step *step);

// What that chooses among, and what they share.
typedef Status StepLauncher(const GpuScope *scope, const Plan *plan, const Step *step);
StepLauncher copy_on_gpu, quantize_on_gpu, split_on_gpu, multiply_on_gpu, finish_on_gpu,
    combine_on_gpu;
Predicate predicate_of(const Plan *plan, PredicateKind kind);
