// A product, d = alpha * a @ b + beta * c, as plain data.
#pragma once

#include "core/arithmetic.h"
#include "core/view.h"

// The epilogue reads whichever member suits its type.
typedef struct {
    double real;
    uint64_t integer; // modulo 2^64
} Scalar;

typedef struct Problem {
    View a, b, c, d;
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

// Whether writing part of d could change an input that another part still needs.
bool problem_overwrites_input(const Problem *problem);
