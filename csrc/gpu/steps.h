// Turns the steps of a plan that stay on the GPU into launches.
#pragma once

#include "gpu/runtime/device.h"
#include "plan/step.h"

typedef Status StepLauncher(const GpuScope *scope, const Step *step);

StepLauncher gpu_launch_step;

// What that chooses among.
StepLauncher copy_on_gpu, conjugate_on_gpu, scale_rows_on_gpu, quantize_on_gpu, dequantize_on_gpu,
    split_on_gpu, multiply_on_gpu, mirror_on_gpu, finish_on_gpu, pass_over_lines_on_gpu,
    pass_over_product_on_gpu, pass_of_nearest_on_gpu, gate_gradients_on_gpu;

Guard bound_guard(const Step *step);

// One of the step's predicates, with its guard and the addresses of the flags that it reads.
Predicate bound_predicate(const Step *step, Predicate predicate);
