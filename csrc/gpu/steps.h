// Turns the steps of a plan that stay on the GPU into launches.
#pragma once

#include "core/plan.h"
#include "gpu/device.h"

Status gpu_copy(const GpuScope *scope, const View *to, const View *from);
Status gpu_multiply(const GpuScope *scope, const Plan *plan, const View *to);
Status gpu_finish(const GpuScope *scope, const Plan *plan, const View *sums);
