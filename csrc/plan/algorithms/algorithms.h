// The rows of select/algorithm.h. Each has a file of its own, and each kernel's row names one.
#pragma once

#include "select/algorithm.h"

extern const Algorithm DIRECT, SPLIT_FLOATS, SPLIT_INTEGERS, RESIDUES, WEIGHT_ONLY, BLOCK_SCALED;

// No kernel's row names this one. It goes around the algorithm of any, for a search on a GPU.
extern const Algorithm NEAREST;
