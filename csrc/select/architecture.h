// A design of GPU kernel, as selection and planning see it. Each of its kernels' rows points here.
#pragma once

#include "select/workload.h"

typedef struct Architecture {
    // The compute capabilities that have its instructions, and how a message names them.
    int first_capability, last_capability;
    const char *requirement;

    // Its candidates are each of its kernels in each of these clusters. An empty one ends them.
    const Cluster *clusters;
    // The back ends that it beats at every shape, so that they get only the types that it lacks.
    BackendSet supersedes;
    // Where it reads a quantized weight as it is stored, its back end never widens that beforehand.
    bool takes_many_rows;
    bool is_persistent;     // its blocks stay, and share out the tiles themselves
    bool promotes_ragged_k; // each LONGEST_CHOPPED_SUM terms, so that such a K needs no slices
    // Of one launch, in a multiprocessor's cycles.
    double (*cycles)(const Choice *choice, const Workload *work);
    // The longest slice of K that it takes, or 0 if the product is none for it. NULL takes all.
    int64_t (*deepest_slice)(const Kernel *kernel, const Workload *work);
    // Whether it can leave out the tiles above a symmetric product's diagonal. NULL if it never
    // can.
    bool (*takes_triangle)(const Choice *choice, const Workload *work);

    // What it can read in place. The plan packs any other operand.
    bool reads_any_strides;
    bool widens;           // any type that its own holds
    int alignment;         // of an address or a pitch, in bytes
    bool reads_backwards;  // a pitch may be negative
    bool rounds_to_tf32;   // float32 that it loads
    int64_t largest_count; // of rows, columns, K or tiles
} Architecture;

extern const Architecture PORTABLE_ARCHITECTURE, STRIDED_ARCHITECTURE, THIN_ARCHITECTURE,
    SMALL_ARCHITECTURE, SM90_ARCHITECTURE, PORTABLE_WEIGHT_ONLY_ARCHITECTURE,
    SM90_WEIGHT_ONLY_ARCHITECTURE;

// The members of an Architecture that runs on every GPU.
#define ON_EVERY_GPU                                                                               \
    .first_capability = 75, .last_capability = INT32_MAX,                                          \
    .requirement = "sm_75 (Turing) or later", .clusters = (const Cluster[]){{1, 1, 1}, {0}},       \
    .largest_count = INT64_MAX

// Those of one that has wgmma, which later GPUs dropped, and loads through TMA.
#define ON_HOPPER                                                                                  \
    .first_capability = 90, .last_capability = 90, .requirement = "sm_90 (Hopper)",                \
    .supersedes = BACKEND_BIT(BACKEND_WMMA), .takes_many_rows = true, .is_persistent = true,       \
    .alignment = 16, .largest_count = 1 << 30

static inline bool architecture_suits(const Architecture *architecture, const GpuTraits *gpu) {
    return gpu->architecture >= architecture->first_capability &&
           gpu->architecture <= architecture->last_capability;
}

// `gpu` is NULL where there is none.
bool kernel_runs_on(const Kernel *kernel, const GpuTraits *gpu);

// Whether `kernel` may run on `gpu`, or on the CPU if that is NULL.
bool options_allow(const Options *options, const Kernel *kernel, const GpuTraits *gpu);
