// Finds the cheapest GPU kernel and partition for a product, among those that are accurate enough.
#pragma once

#include "select/workload.h"

// The choice has no kernel if none that the options allow can do it.
Choice search_gpu_kernels(const Problem *problem, const Options *options, const GpuTraits *gpu);

// The same for a chunk of a product whose choice is `whole`. A chunk with all of K gives the same
// bits.
Choice search_for_chunk(const Problem *chunk, const Options *options, const GpuTraits *gpu,
                        const Choice *whole, bool cuts_k);

// With about `slices` slices: no empty one, and none too deep. The kernel must take the workload.
Choice search_partition(const Workload *work, const Kernel *kernel, Cluster cluster,
                        int64_t slices);

typedef struct {
    void (*visit)(const Choice *choice, void *context);
    void *context;
} Visitor;

// Visits all that a search would weigh, on each back end that the options allow. Some come twice.
void search_candidates(const Workload *work, const Options *options, Visitor visitor);

// Completes a choice that no search has made. It has no kernel if its proof would not pay.
Choice search_fallback_for(Choice choice, const Problem *problem, const Options *options,
                           const GpuTraits *gpu);
