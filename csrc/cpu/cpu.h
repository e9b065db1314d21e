// The CPU back end.
#pragma once

#include "host/run.h"
#include "problem/problem.h"
#include "select/kernel.h"

void cpu_register_kernels(void);

typedef Status Drive(const Kernel *kernel, const Problem *problem, Run *run);

// Every CPU row of the kernel table names this.
Drive cpu_drive;

typedef struct {
    char names[128]; // separated by spaces
} CpuFeatures;

// The instruction sets of this CPU that matter to a product.
CpuFeatures cpu_features(void);
