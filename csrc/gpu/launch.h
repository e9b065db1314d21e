// What C hands to the kernels' launchers, which pass it on to the kernels by value.
#pragma once

#include "base/view.h"
#include "plan/predicate.h"
#include "problem/format.h"
#include "problem/formulas/filter.h"
#include "problem/formulas/residues.h"
#include "select/kernel.h"

enum { MAX_GPUS = 64 };
enum { KERNEL_BATCH_AXES = 3, COPY_AXES = 5 }; // the host loops over any more
enum { EXPERT_AXIS = KERNEL_BATCH_AXES - 1 };

typedef struct {
    char *data;
    int64_t row_stride, column_stride, batch_strides[KERNEL_BATCH_AXES]; // in bytes
    Type type;
    Extent extent; // only of an epilogue's input
} Matrices;

typedef struct {
    int64_t m, n, batch[KERNEL_BATCH_AXES];
    int64_t slices;       // of K, each with partial sums of its own
    int64_t slice_stride; // in bytes
} ResultShape;

// An Epilogue with its arrays, evaluated in `type`. An input that is absent has no address. The
// scales are float32, but x's may be float64 where the epilogue is. What a plain store reads comes
// first, in two lines of the constant cache.
typedef struct {
    Matrices d;
    Type type;
    Activation activation;
    Matrices c;
    RoleSet vectors;
    bool has_alpha; // other than 1
    Scalar alpha, beta;
    Matrices inputs[EPILOGUE_VECTOR_COUNT]; // see VECTOR_INPUT
    int64_t to_preactivation[PREACTIVATIONS];
    int bin_size; // unless it is 0, d has a BinTop for each bin
} DeviceEpilogue;

#define VECTOR_INPUT(epilogue, role) ((epilogue).inputs[(role) - ROLE_BIAS])

// See gpu/kernels/scheduler/stream_k.cuh.
typedef struct {
    int blocks;      // in a wave; or 0, for one block to each tile
    uint64_t *flags; // one for each block of a wave
    char *states;
} StreamK;

// Those of a quantized weight, as b has it: a row for each group along K. An array that is absent
// has no address.
typedef struct {
    Format format;
    Matrices scales, zeros, x_scales;
} Groups;

// A byte for each square of the result, which is 1 if that is proven. See plan/guard.h.
typedef struct {
    Matrices bytes;
    bool is_complex;     // the result
    uint32_t *unit_list; // room for a persistent kernel: see gpu/kernels/scheduler/guarded.cuh
} Verdicts;

// See problem/ragged.h. With ragged rows, the launch has one matrix, though its b, bias and scales
// have a stride along EXPERT_AXIS.
typedef struct {
    RaggedAxis axis;
    Type type; // int32 or int64
    const char *data;
    int64_t stride;
    int64_t experts, first_expert;
    int64_t first_row, length; // of the ragged axis
} Offsets;

// If an operand is complex, so are c and d.
typedef struct Launch {
    ResultShape shape;
    int64_t k, slice_depth;
    Matrices a, b;
    Major a_major, b_major;
    Cluster cluster;
    int multiprocessors, most_shared_bytes; // the second is for one block
    DeviceEpilogue epilogue;
    Predicate predicate;
    StreamK stream_k;
    Groups groups;
    Offsets offsets;
    Matrices gate;      // for the pairing epilogue; it has b's major
    bool is_triangular; // tiles that lie wholly above the diagonal may be left out
    // The rest is for split floats.
    bool is_transposed;  // so a is the caller's b
    Matrices largest[2]; // without addresses, nothing is scaled
    Verdicts verdicts;   // if it has a guard
} Launch;

typedef struct {
    ResultShape shape;
    Matrices sums;
    int64_t to_imaginary[2]; // see PartialSums
    DeviceEpilogue epilogue;
    bool is_unsigned;     // the total of integer sums
    bool adds_in_float64; // slices of float32, whose total is then rounded to that
    Predicate predicate; // PREDICATE_DIAGONAL if each diagonal has slices of its own, up to the one
                         // that it names
    // Slices of float64 sums, by which integer totals are unwrapped; or no address.
    Matrices estimates;
    int64_t estimate_slice_stride;
    Predicate estimate_predicate;
    Matrices gate_sums; // or no address
    Offsets offsets;
    int64_t slice_depth; // for a ragged K
} Finish;

// The gradients of both preactivations, from that of activation(gate's) * weight's. All are dense,
// and in each pair the gate's follow the weight's.
typedef struct {
    const char *of_result, *preactivations;
    char *of_preactivations;
    int64_t count; // of each
    Type type;     // float16, bfloat16 or float32
    Activation activation;
} GateGradients;

typedef struct {
    char *data;
    int64_t strides[COPY_AXES];
    Type type;
} CopySide;

// The last axis is the fastest of `to`. If `transposes`, the one before it is the fastest of
// `from`. A `from` of TYPE_NONE is all zeros.
typedef struct {
    int64_t shape[COPY_AXES];
    CopySide to, from;
    bool transposes;
    bool is_padded; // a dense line of `to` has room for zeros up to the next 16 bytes
    Predicate predicate;
} DeviceCopy;

// A copy of any number of axes, within one type. It may be in place.
typedef struct {
    char *to;
    const char *from;
    int element_bytes, rank;
    uint64_t flipped_bits; // of each element
    struct {
        int64_t length, to_stride, from_stride;
    } axes[MAX_RANK];
} Permutation;

// The copy's last axis is a row, and is dense in `to`.
typedef struct {
    DeviceCopy copy;
    char *scales; // dense
    Type scale_type;
} RowScaling;

typedef enum {
    PASS_MEASURE, // raises the scales, from zeros
    PASS_ROUND,   // makes the values by them
    PASS_BOTH,    // only for block float8's x: one dense matrix of floats of 16 or 32 bits
} QuantizingPass;

// The shape is that of the floats. Scales and zeros have no address if they are absent.
typedef struct {
    int64_t shape[COPY_AXES];
    CopySide floats, values, scales, zeros;
    Format format;
    QuantizingPass pass;
} Quantization;

// The copy's last axis is dense in `to`, and its shape has K as `from` does. Components are counted
// from the least significant. Of a complex operand, the shape is that of its real form.
typedef struct {
    DeviceCopy copy;
    bool k_is_last, components_fall;
    bool shifts; // it splits bfloat16 components again, if the flags tell of a tiny value
    int components;
    RealForm form;
    int64_t block;
    uint64_t *flags;
    float *largest; // dense; for float16 components only
} Split;

// Square matrices, whose upper triangles are to be filled in.
typedef struct {
    ResultShape shape;
    Matrices d;
    Guard guard;
} Mirror;

// Measures, or reduces to residues, an operand whose lines are the rows of `values`. The rows of
// `bytes` are dense, and are filled up with zeros. Those of each plane follow each other.
typedef struct {
    ResultShape shape;
    Matrices values, scales, bytes;
    int sample_stride; // measuring makes bytes of one step of K in so many
    Guard guard;
    const ResidueBasis *basis; // on the host
} LinePass;

// Proves tiles from the product of magnitudes, or joins the planes of residues. See ResiduePass.
typedef struct {
    ResultShape shape;
    Type type; // of the operands
    Matrices product, scales[2], verdicts;
    bool is_triangular;
    uint64_t *proven_count; // which proving adds to
    Guard guard;
    DeviceEpilogue epilogue;
    const ResidueBasis *basis; // on the host
} ProductPass;

// For the three passes around the product of a search: see docs/internals/nearest.md. An array
// that is absent has no address. Pairs are of the queries, and then the points.
typedef struct {
    Filter filter;
    int64_t counts[2], depth;
    Matrices rows[2];
    bool are_aligned[2]; // so that a run can be read as a vector
    double *centres;     // see start_of_centre
    // Sketching writes these: the bounds of queries, or the rest of points.
    Role sketched;
    Matrices sketch;
    QueryBounds *bounds;
    float *adjustments; // filled up with NaNs to whole sets of POINTS_PER_ERROR
    PointError *errors; // which start as zeros
    // Selecting reads the kernel's bins, or its plain sums if their size is 1.
    Matrices estimates;
    int bin_size, bins;
    int64_t neighbours, first_point, heap_pitch;
    Neighbour *heaps;         // which are read unless this chunk has the first point
    Matrices values, indices; // if it has the last
} SearchPass;
