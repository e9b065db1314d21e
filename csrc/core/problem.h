// A product, d = alpha * a @ b + beta * c, as plain data.
#pragma once

#include "core/arithmetic.h"
#include "core/view.h"

// The epilogue reads whichever member suits its type.
typedef struct {
    double real;
    uint64_t integer; // modulo 2^64
} Scalar;

typedef enum { ROLE_A, ROLE_B, ROLE_C, ROLE_D, ROLE_COUNT, INPUT_COUNT = ROLE_D } Role;

typedef struct Problem {
    union {
        struct {
            View a, b, c, d;
        };
        View views[ROLE_COUNT];
    };
    Arithmetic arithmetic;
    Scalar alpha, beta;
    bool transposed; // normalizing turned it into d.T = b.T @ a.T
} Problem;

static inline bool problem_reads_c(const Problem *problem) { return problem->beta.real != 0; }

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

static inline double problem_multiply_adds(const Problem *problem) {
    return (double)view_size(&problem->d) * (double)problem_k(problem);
}
static inline bool problem_reads(const Problem *problem, Role input) {
    return input == ROLE_C ? problem_reads_c(problem) : problem_k(problem) > 0;
}

static inline int problem_views_on_host(const Problem *problem) {
    int count = 0;
    for (int role = 0; role < ROLE_COUNT; role++) count += problem->views[role].device == HOST;
    return count;
}

void problem_merge_batch_axes(Problem *problem);

// Whether writing part of d could change an input that another part still needs.
bool problem_overwrites_input(const Problem *problem);
