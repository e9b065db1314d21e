// A search on the CPU. See docs/internals/nearest.md.
#pragma once

#include "cpu/cpu.h"

// The kernel is one for float32.
Status cpu_nearest(const Kernel *kernel, const Problem *problem, Run *run);
