// Takes a product a part of its rows at a time, so that the memory for them does not grow with it.
#pragma once

#include "cpu/cpu.h"

// `memory` has room for each of the part's rows. It may change the part.
typedef Status PartAction(Drive *drive, const Kernel *kernel, Problem *part, char *memory,
                          Run *run);

typedef struct {
    PartAction *act;
    int64_t row_bytes;
    const char *purpose; // of the memory
} PartTask;

Status drive_in_parts(Drive *drive, const Kernel *kernel, const Problem *problem, Run *run,
                      PartTask task);
