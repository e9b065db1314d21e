// A step holds all that it takes to run it: its kernel, views, parameters and launch predicate.
#pragma once

#include "base/integers.h"
#include "plan/predicate.h"
#include "problem/formulas/filter.h"
#include "problem/problem.h"
#include "select/kernel.h"

typedef enum {
    STEP_UPLOAD,
    STEP_DOWNLOAD,
    STEP_COPY,
    STEP_CONJUGATE, // in place, on a GPU
    STEP_SCALE_ROWS,
    STEP_QUANTIZE,
    STEP_DEQUANTIZE,
    STEP_MEASURE,
    STEP_REDUCE, // to residues
    STEP_SPLIT,
    STEP_MULTIPLY,
    STEP_PROVE,
    STEP_JOIN,
    STEP_GATE_GRADIENTS,
    STEP_MIRROR,
    STEP_FINISH,
    STEP_CENTRE,
    STEP_SKETCH,
    STEP_SELECT,
    STEP_KINDS,
} StepKind;

// The steps up to STEP_SPLIT move an array, and convert it on the way.
typedef struct {
    View to, from;
    const char *subject; // the array's name
    bool reads_input;    // so an overflow in its conversion is worth a warning
    bool is_padded;      // the lines of `to` may be filled up with zeros to GPU_ALIGNMENT

    // Scaling rows writes each one's scale. A split into float16 writes the largest magnitude of
    // each line along K, by which it scales that. Measuring writes each row's LineScale, and
    // reducing reads it.
    View scales;

    // For quantizing, which also writes the scales, and its inverse: see QuantizedView.
    View zeros;
    Format format;
    bool has_scales, has_zeros;

    // For a split. K is cut into blocks, and each block becomes one for each component.
    Role operand;
    Major major;
    RealForm form;
    int components;
    bool components_fall; // the most significant comes first
    int64_t block;
} Move;

static inline QuantizedView move_quantized(const Move *move, const View *values) {
    return (QuantizedView){values, move->has_scales ? &move->scales : NULL,
                           move->has_zeros ? &move->zeros : NULL, move->format};
}

// The kernel computes exactly this problem. With several slices of K, d has the first one's sums,
// and those of the others follow each of its matrices.
typedef struct {
    Problem problem;
    Choice choice;
    Major majors[2];
    View largest[2]; // a split's scales, which the kernel undoes, if the operands are so scaled
    bool undoes_scales;
    View handoffs;  // for stream-K: its flags, and then its states
    View unit_list; // for a persistent kernel under a guard
} Multiplication;

static inline int64_t stream_k_flag_bytes(int blocks) {
    return round_up(blocks * (int64_t)sizeof(uint64_t), GPU_CACHE_LINE);
}

// Sums that wait in the workspace, laid out as a Multiplication leaves them.
typedef struct {
    View view;
    int64_t slices, slice_depth;
    // If not 0, the view is real, and has the product of a's and b's real parts. That of a's, or
    // b's, imaginary part instead is so many bytes on.
    int64_t to_imaginary[2];
    // With PREDICATE_DIAGONAL, each diagonal up to the one that it names has slices of its own.
    // With another, the sums exist only if it holds.
    Predicate predicate;
} PartialSums;

// The epilogue as a pass of its own. It does not read the problem's a and b.
typedef struct {
    Problem problem;
    PartialSums sums;
    PartialSums estimates; // that integer sums are unwrapped by; with no slices if there are none
    bool adds_in_float64;  // slices of float32
} Finishing;

// Square matrices, of which only the lower triangles count so far. They are laid out as a
// Multiplication leaves them.
typedef struct {
    View view;
    int64_t slices;
} Mirroring;

// Proving reads the product of magnitudes, and joining those of the residues. The rows of `product`
// are those of each slice of K in turn, and in that, of each plane.
typedef struct {
    Problem problem;
    View product, scales[2];
    int64_t slices;
    bool is_triangular; // it reads nothing above the diagonal
} ResiduePass;

// See GateGradients. Its arrays are the caller's.
typedef struct {
    View of_result, preactivations, of_preactivations;
    Activation activation;
} GatePass;

enum { NEAREST_VIEWS = 11 };

// The steps around the product of a search. Each has the views that exist by then: see SearchPass.
typedef struct {
    Filter filter;
    int64_t first_point;
    int bin_size;
    struct {
        Role role;
        const char *name;
    } sketched;
    union {
        struct {
            View rows[2], centres, sketch, bounds, adjustments, errors, estimates, heaps, values,
                indices;
        };
        View views[NEAREST_VIEWS];
    };
} NearestPass;

// A Guard, and the verdicts behind it. Proving writes both.
typedef struct StepGuard {
    TileSet tiles;
    bool is_complex; // the result
    int64_t tile_count, least_proven;
    View proven_count, verdicts;
} StepGuard;

// A problem's, four more of the step's kind, the flags, and the guard's.
enum { MAX_STEP_VIEWS = ROLE_COUNT + 8 };

typedef struct Step {
    StepKind kind;
    bool runs_on_host;
    Predicate predicate;
    // The words that a split writes and predicates read. A predicate gets their addresses at
    // launch.
    View operand_flags[2];
    StepGuard guard;
    union {
        Move move;
        Multiplication multiply;
        Mirroring mirror;
        Finishing finish;
        ResiduePass residue_pass;
        NearestPass nearest;
        GatePass gate_pass;
    };

    // The rest is the plan's.
    View *in_workspace[MAX_STEP_VIEWS];
    int in_workspace_count;
    struct Step *next;
} Step;

static inline bool step_is_transfer(const Step *step) { return step->kind <= STEP_DOWNLOAD; }
static inline bool step_is_move(const Step *step) { return step->kind <= STEP_SPLIT; }

// Each view of a step is set once, by one of these, so that it gets its address with the workspace.
void step_set_view(Step *step, View *member, const View *view);
void step_set_problem(Step *step, Problem *member, const Problem *problem);
void step_set_flags(Step *step, const View flags[2]);
void step_set_guard(Step *step, const StepGuard *guard);

void step_bind(Step *step, int device, char *workspace);
