// What the steps and the cost of a product from residues share.
#pragma once

#include "select/workload.h"

// The proof reads one step of K in so many.
int sample_stride(Type type, int64_t k);

// In cycles: of all the steps where every tile is proven, and of those that run even where none is.
double residues_cost(const Choice *choice, const Workload *work);
double proof_cost(const Choice *choice, const Workload *work);
