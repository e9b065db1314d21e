// A plan is a short list of steps over one workspace. Making one runs nothing and asks nothing of
// the machine, and running one decides nothing.
#pragma once

#include "problem/formulas/components.h"
#include "select/choice.h"

typedef enum {
    STEP_COPY,     // an upload, a download, or packing on either side
    STEP_QUANTIZE, // a copy of a on the GPU, which also writes the plan's row scales
    STEP_MULTIPLY, // the kernel, from the plan's problem into `to`
    STEP_FINISH,   // the epilogue, for sums that the kernel left in `from`
    // Only schemes have the rest.
    STEP_SPLIT,               // a copy of an operand as components, which leaves a flags about it
    STEP_MULTIPLY_COMPONENTS, // the chosen kernel, from the plan's components into `to`
    STEP_ESTIMATE,            // the plan's estimate, into `to`
    STEP_COMBINE,             // a complex result, from the real products in `from`
} StepKind;

typedef struct {
    StepKind kind;
    const char *subject; // the name of a role
    bool reads_input;    // so an overflow in its conversion is worth a warning
    bool is_padded;      // the lines of `to` may be filled up with zeros to GPU_ALIGNMENT
    PredicateKind predicate;
    Role operand; // that it splits
    View to, from;
} Step;

static inline bool step_works_on_host(const Step *step) {
    return step->to.device == HOST || step->from.device == HOST;
}

static inline bool step_uploads(const Step *step) {
    return step->from.device == HOST && step->to.device != HOST;
}

// A layer has the most: three copies each for a, b and the result, two each for c, the bias and the
// scale, the kernel and the finish.
enum { MAX_STEPS = 17 };

enum { WORKSPACE_ALIGNMENT = 256 };

// A scheme's form of a and b. K is cut into blocks, and each block becomes one for each component.
typedef struct {
    int counts[2];
    int diagonals; // of digits
    int64_t block;
    Major majors[2];
    View views[2];
    int64_t bytes[2]; // of workspace
    View largest[2];  // the magnitudes by which lines are scaled, if the components are float16
} Components;

// Once the workspace is bound. A split zeroes all from here to the operand's components.
static inline uint64_t *components_flags(const Components *components, Role operand) {
    return (uint64_t *)(components->largest[operand].data - WORKSPACE_ALIGNMENT);
}

// Where tile after tile reads the same part of an operand, its components are made only for the
// first.
typedef struct {
    Role operand;
    int64_t offset, bytes; // in the workspace; no bytes if nothing is kept
    bool are_made;
} KeptComponents;

// What a complex product's last step needs, since the plan's problem is the real one.
typedef struct {
    View c;
    Scalar alpha, beta;
    Type result;
    int64_t to_imaginary[2]; // from a product of a's or b's real part; 0 if that operand is real
} Combination;

// The float64 product that goes with integer sums that may wrap. It has the same slices as they.
typedef struct {
    const Kernel *kernel; // NULL if there is none
    PredicateKind predicate;
    View operands[2], sums;
    Major majors[2];
} Estimate;

typedef struct {
    int device; // the GPU that takes part, or HOST
    int64_t host_workspace_bytes, device_workspace_bytes;
    int step_count;
    Step steps[MAX_STEPS];
    bool overwrites_input; // so, once it writes its result, it must not be interrupted

    // For a product only:
    Choice choice;
    Problem problem;      // as the kernel sees it, with staged views in place of the caller's
    const Kernel *kernel; // that reads it: the chosen one, or what its scheme falls back on
    Major a_major, b_major;
    bool fused; // the kernel applies the epilogue itself
    bool has_components, combines;
    Components components;
    KeptComponents kept_components;
    Combination combination;
    Estimate estimate;
} Plan;

static inline bool plan_scales_components(const Plan *plan) {
    return plan->choice.kernel->packed_type == TYPE_F16;
}

// `device` is the GPU to use for kernels or transfers, or HOST if none takes part.
void plan_begin(Plan *plan, int device);

// Each of these three fills a plan that was just begun.
void plan_product(Plan *plan, const Problem *problem, const Choice *choice);

// Only the epilogue, for sums that are on the GPU already.
void plan_finish(Plan *plan, const Problem *problem, const Choice *choice, const View *sums);

// Brings part of an input to its place in what plan_reserve_staged laid out.
void plan_load(Plan *plan, const Problem *problem, Role input, const View *to, const View *from);

// Reserves room for an input in the form that the kernel reads. False if it has that form already.
bool plan_reserve_staged(Plan *plan, const Problem *problem, const Choice *choice, Role input,
                         View *staged);

// The views have one shape and are on at most one GPU. They may overlap.
void plan_copy(Plan *plan, const View *to, const View *from);

// Turns the plan's offsets into addresses, once its workspace on `device` (or HOST) exists.
void plan_bind(Plan *plan, int device, char *workspace);

bool plan_works_on_host(const Plan *plan);

// For the planners of products and copies.
void plan_reserve(Plan *plan, View *view, int device, int64_t bytes);
Step *plan_add(Plan *plan, StepKind kind, const char *subject, const View *to, const View *from);
View plan_add_staging_copy(Plan *plan, const char *subject, const View *from, int device,
                           Type type);
void plan_add_transfer(Plan *plan, const char *subject, const View *to, const View *from);
