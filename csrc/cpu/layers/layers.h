// Each takes one feature out of a layer, and hands `drive` the simpler products that are left.
#pragma once

#include "cpu/cpu.h"

Status drive_each_expert(Drive *drive, const Kernel *kernel, const Problem *problem, Run *run);
Status drive_with_scaled_rows(Drive *drive, const Kernel *kernel, const Problem *given, Run *run);
Status drive_gate_first(Drive *drive, const Kernel *kernel, const Problem *problem, Run *run);
