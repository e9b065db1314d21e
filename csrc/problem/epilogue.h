// What becomes of a product's sums:
//   d = alpha * activation(sum * weight scale * x scale + bias) + beta * c
// or, with a gate, whose sums have their own scales,
//   d = activation(the gate's sum) * (sum * weight scale * x scale + bias) + c
// or else a Reduction of each row. This is its description. The CPU applies it in
// cpu/epilogue/apply.c, and every GPU kernel through gpu/kernels/epilogue/apply.cuh.
#pragma once

#include <stdint.h>

#include "base/types.h"

// The arrays of a product. Those from c to the indices have the shape of d, or are broadcast to it.
typedef enum {
    ROLE_A,
    ROLE_B,
    ROLE_C,
    ROLE_D,
    ROLE_BIAS,
    ROLE_WEIGHT_SCALE, // of a quantized weight that has one for each output
    ROLE_X_SCALE,      // which is made as x is rounded
    ROLE_GATE_SUMS,    // scaled, and in the epilogue's type: see problem/gate.h
    ROLE_INDICES,      // of the columns whose scores a reduction leaves in d
    // These have the axes of their operand, counted in groups: see problem/format.h.
    ROLE_GROUP_SCALE,
    ROLE_GROUP_ZERO,
    ROLE_X_GROUP_SCALE,
    ROLE_GATE_SCALE, // with one group in a column, if the weight's scale is the epilogue's
    ROLE_GATE_ZERO,
    ROLE_GATE,    // a second b
    ROLE_OFFSETS, // one row: see problem/ragged.h
    ROLE_COUNT,
} Role;

typedef unsigned RoleSet;
#define ROLE_BIT(role) (1U << (role))

enum {
    GEMM_ROLES = ROLE_BIT(ROLE_BIAS) - 1, // which every product has
    EPILOGUE_ROLES = ROLE_BIT(ROLE_GROUP_SCALE) - ROLE_BIT(ROLE_C),
    GROUP_ROLES = ROLE_BIT(ROLE_GATE) - ROLE_BIT(ROLE_GROUP_SCALE),
    GATE_ROLES = ROLE_BIT(ROLE_GATE) | ROLE_BIT(ROLE_GATE_SCALE) | ROLE_BIT(ROLE_GATE_ZERO),
    B_ROLES = ROLE_BIT(ROLE_B) | ROLE_BIT(ROLE_GROUP_SCALE) | ROLE_BIT(ROLE_GROUP_ZERO) |
        GATE_ROLES,
};

static inline bool role_is_operand(Role role) { return role <= ROLE_B || role == ROLE_GATE; }

// It evaluates `roles` once.
#define FOR_EACH_ROLE(role, roles)                                                                 \
    for (RoleSet role##s_left = (roles), role;                                                     \
         role##s_left && ((role) = __builtin_ctz(role##s_left), true);                             \
         role##s_left &= role##s_left - 1)

// The epilogue reads whichever member suits its type.
typedef struct {
    double real;
    uint64_t integer; // modulo 2^64
    double imaginary;
} Scalar;

static const Scalar SCALAR_ZERO = {0, 0, 0}, SCALAR_ONE = {1, 1, 0};

static inline bool scalar_is_zero(Scalar x) { return x.real == 0 && x.imaginary == 0; }

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_SILU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
} Activation;

typedef enum { METRIC_EUCLIDEAN, METRIC_COSINE, METRIC_DOT } Metric;

// With one, d has fewer columns than b.
typedef enum {
    REDUCE_NOTHING,
    REDUCE_TO_NEAREST, // a row's best scores, in order: see problem/nearest.h
    REDUCE_TO_BINS,    // a kernel's part of that: see BinTop
} ReductionKind;

typedef struct {
    ReductionKind kind;
    Metric metric;
    int bin_size;
    bool has_sketches;   // on a GPU: see problem/formulas/filter.h
    int64_t first_point; // of a chunk, whose c then has the heaps that go from chunk to chunk
} Reduction;

// The values that a derivative needs, from before the activation and the gate.
typedef enum { OF_WEIGHT, OF_GATE, PREACTIVATIONS } Preactivation;

typedef struct {
    RoleSet vectors; // those that it has
    RoleSet gate;    // some of GATE_ROLES, or else ROLE_GATE_SUMS, or none
    Activation activation;
    Scalar alpha, beta;
    // If not 0, that is stored too. Its array has d's type and strides, and lies so many bytes from
    // d. So it follows every view of d that is taken.
    int64_t to_preactivation[PREACTIVATIONS];
    Reduction reduction;
} Epilogue;

static const Epilogue PLAIN_EPILOGUE = {0,
                                        0,
                                        ACTIVATION_NONE,
                                        {1, 1, 0},
                                        {0, 0, 0},
                                        {0, 0},
                                        {REDUCE_NOTHING, METRIC_EUCLIDEAN, 0, false, 0}};

// How much of a matrix an input really has. The rest is repeats of that.
typedef enum { EXTENT_FULL, EXTENT_ROW, EXTENT_COLUMN } Extent;

typedef struct {
    Role role;
    Extent extent; // unless the product is transposed
    bool is_added; // or else it multiplies
    Type type;     // in which a GPU reads it, or TYPE_NONE for any that the epilogue's type holds
} EpilogueVector;

enum { EPILOGUE_VECTOR_COUNT = ROLE_GATE_SUMS - ROLE_BIAS };

// In the order in which they apply.
extern const EpilogueVector EPILOGUE_VECTORS[EPILOGUE_VECTOR_COUNT];

// Vectors and activations take registers, so a kernel may be compiled with and without them.
typedef enum {
    EPILOGUE_LINEAR, // alpha, beta and c
    EPILOGUE_FULL,
    EPILOGUE_REDUCING, // one vector, and then bins
    EPILOGUE_PAIRING,  // half of a tile's sums are the gate's; no weight scale
    EPILOGUE_GATED,    // the gate's sums are an input
    EPILOGUE_CLASSES,
} EpilogueClass;

static inline EpilogueClass epilogue_class(const Epilogue *epilogue) {
    if (epilogue->reduction.kind != REDUCE_NOTHING) return EPILOGUE_REDUCING;
    if (epilogue->gate)
        return epilogue->gate == ROLE_BIT(ROLE_GATE_SUMS) ? EPILOGUE_GATED : EPILOGUE_PAIRING;
    const bool is_linear = !epilogue->vectors && epilogue->activation == ACTIVATION_NONE;
    return is_linear ? EPILOGUE_LINEAR : EPILOGUE_FULL;
}
