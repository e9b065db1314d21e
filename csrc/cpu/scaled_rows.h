#pragma once

#include "cpu/cpu.h"

typedef Status Drive(const Kernel *kernel, const Problem *problem, Run *run);

// Hands `drive` the given problem part by part, each with its rows of x scaled already.
Status drive_with_scaled_rows(Drive *drive, const Kernel *kernel, const Problem *given, Run *run);
