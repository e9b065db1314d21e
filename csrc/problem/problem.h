// A product, d = alpha * a @ b + beta * c, as plain data.
#pragma once

#include "base/view.h"
#include "problem/arithmetic.h"

// The epilogue reads whichever member suits its type.
typedef struct {
    double real;
    uint64_t integer; // modulo 2^64
    double imaginary;
} Scalar;

static const Scalar SCALAR_ZERO = {0, 0, 0}, SCALAR_ONE = {1, 1, 0};

static inline bool scalar_is_zero(Scalar x) { return x.real == 0 && x.imaginary == 0; }

typedef enum {
    ROLE_A,
    ROLE_B,
    ROLE_C,
    ROLE_D,
    // Only a layer has the rest. They are broadcast to d, and have no address if they are absent.
    ROLE_BIAS,
    ROLE_COLUMN_SCALE, // of a quantized b
    ROLE_ROW_SCALE,    // which is made as a is rounded
    ROLE_COUNT,
} Role;

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_SILU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
} Activation;

typedef struct Problem {
    union {
        struct {
            View a, b, c, d;
        };
        View views[ROLE_COUNT];
    };
    Arithmetic arithmetic;
    Scalar alpha, beta;
    bool transposed;      // normalizing turned it into d.T = b.T @ a.T
    bool is_reproducible; // so the order of a sum may depend on K and the types alone
    bool spares_c;        // d is built in a copy even if it is c itself
    // A layer is d = activation(row scale * column scale * a @ b + bias) + beta * c, where b is one
    // matrix. It is never transposed.
    bool is_layer;
    bool scales_rows; // of a layer's x, before it is rounded
    Activation activation;
} Problem;

static inline Role problem_roles(const Problem *problem) {
    return problem->is_layer ? ROLE_COUNT : ROLE_BIAS;
}

// As the caller knows it.
const char *role_name(const Problem *problem, Role role);

static inline bool problem_reads_c(const Problem *problem) {
    return !scalar_is_zero(problem->beta);
}

void problem_copy(Problem *to, const Problem *from);

// Sets the rank and shape of `d` to those of a @ b, by numpy.matmul's rules.
Status product_shape(View *d, const View *a, const View *b);

// Takes views of the caller's shapes, and leaves (batch..., M, K), (batch..., K, N) and twice
// (batch..., M, N), with as few batch axes as possible and d's columns as its faster axis.
// An operand that is not read loses its address. `c` must already be broadcast to `d`.
void problem_normalize(Problem *problem);

// The rest describe a normalized problem.
static inline int64_t problem_m(const Problem *problem) { return view_rows(&problem->d); }
static inline int64_t problem_n(const Problem *problem) { return view_columns(&problem->d); }
static inline int64_t problem_k(const Problem *problem) { return view_columns(&problem->a); }
static inline int problem_batch_axes(const Problem *problem) { return problem->d.rank - 2; }
static inline int64_t problem_batch(const Problem *problem) {
    return view_count(&problem->d, problem_batch_axes(problem));
}

static inline bool problem_is_complex(const Problem *problem) {
    return type_is_complex(problem->arithmetic.result);
}

// How many real matrix products it takes.
static inline int64_t problem_real_products(const Problem *problem) {
    return problem_batch(problem) << (type_is_complex(problem->a.type) +
                                      type_is_complex(problem->b.type));
}

// Of real numbers.
static inline double problem_multiply_adds(const Problem *problem) {
    return (double)problem_real_products(problem) * (double)problem_m(problem) *
           (double)problem_n(problem) * (double)problem_k(problem);
}

// If so, the sums need estimates: see problem/formulas/unwrap.h.
static inline bool problem_may_wrap(const Problem *problem) {
    return arithmetic_may_wrap(&problem->arithmetic, problem_k(problem));
}

// Whether it is one of the caller's arrays, and is read.
bool problem_reads(const Problem *problem, Role role);

// Whether each row of a gets a scale: see problem/formulas/row_scale.h.
static inline bool problem_scales_a(const Problem *problem) {
    return problem->is_layer && problem->scales_rows && problem_k(problem) > 0;
}

// Which a is also read in. On its way to 8 bits, a float64 passes through float32.
static inline Type problem_row_scale_type(const Problem *problem) {
    const bool is_double = problem->a.type == TYPE_F64 && type_size(problem->arithmetic.a) > 1;
    return is_double ? TYPE_F64 : TYPE_F32;
}

// Whether it is a layer that is more than a @ b.
bool problem_has_layer_terms(const Problem *problem);

static inline int problem_views_on_host(const Problem *problem) {
    int count = 0;
    for (int role = 0; role < (int)problem_roles(problem); role++)
        count += problem->views[role].device == HOST;
    return count;
}

void problem_merge_batch_axes(Problem *problem);

// Whether c and d are the same elements.
bool problem_updates_c(const Problem *problem);

// Whether d must be built in a copy: writing part of it could change an input that another part
// still needs, or that must be whole if the run stops.
bool problem_overwrites_input(const Problem *problem);
