// Integers as digits: digits from -128 to 127, in base 256. Digits i of a and j of b count
// 256^(i + j) times, so all pairs on one diagonal i + j are one product. With a's digits rising
// along K and b's falling, its operands are a range of each. The finish step shifts and adds the
// diagonals.
//
// Leading digits that are zero throughout are left out, on the GPU's word alone.
#include "base/integers.h"
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

// An integer result wraps, so digits beyond its size do not matter.
static int bytes_that_matter(const Arithmetic *arithmetic) {
    const bool wraps = !type_is_float(arithmetic->result) && arithmetic->result != TYPE_BOOL;
    return type_size(wraps ? arithmetic->result : arithmetic->sum);
}

// Digits reach further below zero than above, so a type's largest values may carry into one more.
static int digits_of(Type type) { return type_size(type) + !type_holds(TYPE_I8, type); }

void plan_split_integers(Plan *plan) {
    Components *components = &plan->components;
    const Arithmetic *arithmetic = &plan->problem.arithmetic;
    const int bytes = bytes_that_matter(arithmetic);
    components->block = plan->choice.slice_depth;
    components->counts[ROLE_A] = (int)min(digits_of(arithmetic->a), bytes);
    components->counts[ROLE_B] = (int)min(digits_of(arithmetic->b), bytes);
    components->diagonals =
        (int)min(components->counts[ROLE_A] + components->counts[ROLE_B] - 1, bytes);
    plan_components(plan, ROLE_A);
    plan_components(plan, ROLE_B);

    View sums;
    plan_reserve_sums(plan, &sums, TYPE_I32, plan->choice.partition.slices * components->diagonals);
    plan_add(plan, STEP_MULTIPLY_COMPONENTS, "out", &sums, &sums)->predicate = PREDICATE_DIAGONAL;
    plan_estimate(plan);
    plan_finish_sums(plan, &sums);
}
