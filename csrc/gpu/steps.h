// Turns the steps of a plan that stay on the GPU into launches.
#pragma once

#include "core/plan.h"
#include "gpu/device.h"

Status gpu_launch_step(const GpuScope *scope, const Plan *plan, const Step *step);
