// Chooses the chunks: first for speed, and then smaller ones until they fit.
#pragma once

#include "plan/chunking/chunking.h"

// Fills in all but the first five members. False if the smallest chunks exceed `budget` bytes; the
// chunking then has those.
bool chunking_fit(Chunking *chunking, int64_t budget);

// What a product may take of so much memory. The rest is left to the driver and to the pool's
// rounding.
static inline int64_t chunking_budget(int64_t memory_bytes) { return memory_bytes / 8 * 7; }
