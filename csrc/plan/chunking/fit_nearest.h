// The chunks of a search. Its points flow past its queries, and K stays whole.
#pragma once

#include "plan/chunking/chunking.h"

// As chunking_fit.
bool fit_nearest(Chunking *chunking, int64_t budget);
