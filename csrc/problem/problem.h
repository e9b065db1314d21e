// A product, d = epilogue(a @ b), as plain data.
#pragma once

#include "base/view.h"
#include "problem/arithmetic.h"
#include "problem/epilogue.h"
#include "problem/format.h"
#include "problem/ragged.h"

typedef struct Problem {
    union {
        struct {
            View a, b, c, d;
        };
        View views[ROLE_COUNT]; // only those of problem_roles are filled in
    };
    Arithmetic arithmetic;
    Epilogue epilogue;
    Ragged ragged;
    // Of b, which then holds a weight's values as they are stored, and is never transposed. Without
    // groups, the weight's scale is the epilogue's, and b may also be read as a plain array.
    Format format;
    RoleSet groups;           // the roles of them that it has
    bool quantizes_x;         // to the weight's type, in groups of the same depth
    const char *const *names; // of the roles, as the caller knows them
    bool transposed;          // normalizing turned it into d.T = b.T @ a.T
    bool is_reproducible;     // so the order of a sum may depend on K and the types alone
    bool has_new_result;      // which no input can overlap
    bool spares_c;            // d is built in a copy even if it is c itself
    bool scales_x;            // the caller's a is yet to get its scales, and be rounded
    // Planning sets these.
    bool is_symmetric;    // so it was, before its operands were copied
    bool is_of_symmetric; // it is such a product, or a chunk of one
    bool is_chunk;
} Problem;

// Leaves the views and the arithmetic to be filled in.
void problem_begin(Problem *problem, const char *const names[ROLE_COUNT]);

static inline bool problem_reduces(const Problem *problem) {
    return problem->epilogue.reduction.kind != REDUCE_NOTHING;
}

static inline bool problem_is_nearest(const Problem *problem) {
    return problem->epilogue.reduction.kind == REDUCE_TO_NEAREST;
}

static inline RoleSet problem_outputs(const Problem *problem) {
    return ROLE_BIT(ROLE_D) | (problem_is_nearest(problem) ? ROLE_BIT(ROLE_INDICES) : 0);
}

static inline Type problem_output_type(const Problem *problem, Role output) {
    return output == ROLE_INDICES ? TYPE_I64 : problem->arithmetic.result;
}

static inline bool problem_is_grouped(const Problem *problem) {
    return problem->ragged.axis != RAGGED_NONE;
}

// Whether it has a second b, which is yet to be multiplied.
static inline bool problem_has_gate(const Problem *problem) {
    return problem->epilogue.gate & ROLE_BIT(ROLE_GATE);
}

static inline RoleSet problem_roles(const Problem *problem) {
    return GEMM_ROLES | problem_outputs(problem) | problem->epilogue.vectors |
           problem->epilogue.gate | problem->groups |
           (problem_is_grouped(problem) ? ROLE_BIT(ROLE_OFFSETS) : 0);
}

static inline int64_t problem_experts(const Problem *problem) {
    return problem_is_grouped(problem) ? view_columns(&problem->views[ROLE_OFFSETS]) : 1;
}

// From the caller's role of an array to the problem's, or back.
static inline Role problem_role(const Problem *problem, Role role) {
    return problem->transposed && role <= ROLE_B ? (Role)(ROLE_B - role) : role;
}

static inline const char *role_name(const Problem *problem, Role role) {
    return problem->names[problem_role(problem, role)];
}

static inline bool problem_reads_c(const Problem *problem) {
    return !scalar_is_zero(problem->epilogue.beta);
}

void problem_copy(Problem *to, const Problem *from);

// Sets the rank and shape of `d` to those of a @ b, by numpy.matmul's rules, or a grouped
// product's.
Status problem_result_shape(const Problem *problem, View *d);

// Takes views of the caller's shapes, and leaves (batch..., M, K), (batch..., K, N) and twice
// (batch..., M, N), with as few batch axes as possible and d's columns as its faster axis.
// An operand that is not read loses its address. `c` must already be broadcast to `d`.
void problem_normalize(Problem *problem);

// The rest describe a normalized problem.
static inline int64_t problem_m(const Problem *problem) { return view_rows(&problem->d); }
static inline int64_t problem_n(const Problem *problem) {
    return view_columns(problem_reduces(problem) ? &problem->b : &problem->d);
}
static inline int64_t problem_k(const Problem *problem) { return view_columns(&problem->a); }
static inline int problem_batch_axes(const Problem *problem) { return problem->d.rank - 2; }
static inline int64_t problem_batch(const Problem *problem) {
    return view_count(&problem->d, problem_batch_axes(problem));
}

static inline bool problem_is_complex(const Problem *problem) {
    return type_is_complex(problem->arithmetic.result);
}

static inline bool problem_has_complex_operand(const Problem *problem) {
    return type_is_complex(problem->a.type) || type_is_complex(problem->b.type);
}

// How many real matrix products it takes.
static inline int64_t problem_real_products(const Problem *problem) {
    return problem_batch(problem) << (type_is_complex(problem->a.type) +
                                      type_is_complex(problem->b.type));
}

// Before any reduction.
static inline double problem_sums(const Problem *problem) {
    return (double)problem_batch(problem) * (double)problem_m(problem) * (double)problem_n(problem);
}

// The terms of an element of the result, on average.
static inline double problem_terms(const Problem *problem) {
    const double k = (double)problem_k(problem);
    if (problem->ragged.axis == RAGGED_K) return k / (double)problem_experts(problem);
    return problem_has_gate(problem) ? 2 * k : k;
}

// Of real numbers.
static inline double problem_multiply_adds(const Problem *problem) {
    return (double)problem_real_products(problem) * (double)problem_m(problem) *
           (double)problem_n(problem) * problem_terms(problem);
}

// If so, the sums need estimates: see problem/formulas/unwrap.h.
static inline bool problem_may_wrap(const Problem *problem) {
    return arithmetic_may_wrap(&problem->arithmetic, problem_k(problem));
}

// Whether it is an input, and is read.
bool problem_reads(const Problem *problem, Role role);

// See row_scale.h and quantization.h in problem/formulas.
static inline bool problem_scales_x(const Problem *problem) {
    return problem->scales_x && problem_k(problem) > 0;
}

static inline bool problem_scales(const Problem *problem, Role role) {
    return problem_scales_x(problem) && role == problem_role(problem, ROLE_A);
}

// Which x is also read in. On its way to 8 bits, a float64 passes through float32.
Type problem_x_scale_type(const Problem *problem);

// Whether kernels can widen the weight in registers: its groups are whole units, and only
// integers have zeros, which are integers too.
bool problem_has_regular_weight(const Problem *problem);

// Those whose arrays are in host memory.
RoleSet problem_roles_on_host(const Problem *problem);

static inline bool problem_is_on_host(const Problem *problem) {
    return problem_roles_on_host(problem) == problem_roles(problem);
}

void problem_merge_batch_axes(Problem *problem);
void problem_transpose(Problem *problem);

// Drops the epilogue, so that the plain sums go to `sums`. The arithmetic is left as it is.
void problem_redirect_sums(Problem *problem, const View *sums);

// Whether b is a's transpose, so that the sums are symmetric. The epilogue need not be.
bool problem_is_symmetric(const Problem *problem);

// Whether c and d are the same elements.
bool problem_updates_c(const Problem *problem);

// Whether d must be built in a copy: writing part of it could change an input that another part
// still needs, or that must be whole if the run stops.
bool problem_overwrites_input(const Problem *problem);
