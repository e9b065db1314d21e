// Integers as slices: digits from -128 to 127, in base 256. Slices i of a and j of b count
// 256^(i + j) times, so all pairs on one diagonal i + j are one product. With a's slices rising
// along K and b's falling, its operands are a range of each. The finish step shifts and adds the
// diagonals.
//
// Leading slices that are zero throughout are left out, on the GPU's word alone.
#include "base/integers.h"
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

// An integer result wraps, so slices beyond its size do not matter.
static int bytes_that_matter(const Arithmetic *arithmetic) {
    const bool wraps = !type_is_float(arithmetic->result) && arithmetic->result != TYPE_BOOL;
    return type_size(wraps ? arithmetic->result : arithmetic->sum);
}

// Digits reach further below zero than above, so a type's largest values may carry into one more.
static int slices_of(Type type) { return type_size(type) + !type_holds(TYPE_I8, type); }

void plan_sliced_integers(Plan *plan) {
    Terms *terms = &plan->terms;
    const Arithmetic *arithmetic = &plan->problem.arithmetic;
    const int bytes = bytes_that_matter(arithmetic);
    terms->block = plan->choice.plane_depth;
    terms->counts[ROLE_A] = (int)smaller(slices_of(arithmetic->a), bytes);
    terms->counts[ROLE_B] = (int)smaller(slices_of(arithmetic->b), bytes);
    terms->diagonals = (int)smaller(terms->counts[ROLE_A] + terms->counts[ROLE_B] - 1, bytes);
    plan_terms(plan, ROLE_A);
    plan_terms(plan, ROLE_B);

    View sums;
    plan_reserve_sums(plan, &sums, TYPE_I32, plan->choice.division.planes * terms->diagonals);
    plan_add(plan, STEP_MULTIPLY_TERMS, "out", &sums, &sums)->gate = GATE_DIAGONAL;
    plan_estimate(plan);
    plan_finish_sums(plan, &sums);
}
