// Scratch memory. Fresh pages cost as much as a mid-sized product, so one allocation is kept
// between calls.
#pragma once

#include <stdint.h>

// Aligned to a cache line. NULL if there is no memory.
char *scratch_take(int64_t bytes);
void scratch_give_back(char *scratch);
