// Whether an algorithm that needs a proof is worth trying, when the data may fail that.
#pragma once

#include "select/workload.h"

typedef struct {
    Choice choice;
    double cycles;
} Bid;

// Returns the plain choice, or the other with that as its fallback.
Choice weigh_proof(const Workload *work, Bid proving, Bid plain);
