// Integers as digits from -128 to 127, in base 256. Digits i of a and j of b count 256^(i + j)
// times, so all pairs on one diagonal i + j are one product. With a's digits rising along K and b's
// falling, its operands are a range of each. The finish step shifts and adds the diagonals.
//
// Leading digits that are zero throughout are left out, on the GPU's word alone.
#include "base/integers.h"
#include "plan/algorithms/algorithms.h"
#include "plan/algorithms/components.h"
#include "plan/algorithms/estimate.h"
#include "plan/operands.h"
#include "plan/sums.h"

// A diagonal's int32 sum may wrap if it is shifted into the top 32 bits of the total. The others
// have up to four pairs of digits.
static int64_t supports(const Kernel *kernel, const Workload *work) {
    const bool has_sum = type_size(kernel->sum_type) == type_size(work->arithmetic.sum);
    if (!has_sum || workload_epilogue_class(work) != EPILOGUE_LINEAR ||
        !kernel_deepest_slice(kernel, &work->arithmetic))
        return 0;
    return kernel->sum_type == TYPE_I64 ? INT32_MAX / (4 * INT8_MIN * INT8_MIN)
                                        : MAX_SLICE_DEPTH / 4;
}

static double cost(const Choice *choice, const Workload *work) {
    return split_cost(choice, work, type_size(choice->kernel->sum_type));
}

// A split reads any strides, and integers of any size.
static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    (void)choice;
    plan_bring_operand(plan, p, operand, value_type_of(p, operand));
}

// An integer result wraps, so digits beyond its size do not matter.
static int bytes_that_matter(const Arithmetic *arithmetic) {
    const bool wraps = !type_is_float(arithmetic->result) && arithmetic->result != TYPE_BOOL;
    return type_size(wraps ? arithmetic->result : arithmetic->sum);
}

// Digits reach further below zero than above, so a type's largest values may carry into one more.
static int digits_of(Type type) { return type_size(type) + !type_holds(TYPE_I8, type); }

static void add_batch_axis(View *view, int64_t length, int64_t stride) {
    const int axis = row_axis(view);
    view_insert_axis(view, axis);
    view->shape[axis] = length;
    view->strides[axis] = stride;
}

// The slices of K are a batch axis here, so that the predicate's digits are the same range in each.
static void multiply_diagonal(Plan *plan, const Problem *p, const Choice *choice,
                              const Components *digits, const PartialSums *sums, int diagonal) {
    const int first = (int)max(diagonal + 1 - digits->counts[ROLE_B], 0);
    const int count = (int)min(diagonal + 1, digits->counts[ROLE_A]) - first;
    const int starts[] = {first, digits->counts[ROLE_B] - 1 - (diagonal - first)};
    Problem part;
    problem_copy(&part, p);
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        View *view = &part.views[operand];
        view_copy(view, &digits->views[operand]);
        view_narrow(view, k_axis_of(view, operand), starts[operand] * digits->block,
                    count * digits->block);
        add_batch_axis(view, sums->slices, digits->counts[operand] * digits->block);
    }
    View own = sums->view;
    const int64_t slice_bytes = saturating_product(view_rows(&own), own.strides[row_axis(&own)]);
    own.data += saturating_product(slice_bytes, diagonal * sums->slices);
    add_batch_axis(&own, sums->slices, slice_bytes);

    Choice whole = *choice;
    whole.partition.slices = 1;
    whole.slice_depth = count * digits->block;
    step_reads_components(
        plan_add_multiply(plan, &part, &whole, &own), digits,
        (Predicate){PREDICATE_DIAGONAL, diagonal, first, .digit_depth = (int)digits->block});
}

static void emit(Plan *plan, Problem *p, const Choice *choice) {
    if (problem_k(p) == 0) {
        DIRECT.emit(plan, p, choice);
        return;
    }
    const Arithmetic *arithmetic = &p->arithmetic;
    const int bytes = bytes_that_matter(arithmetic);
    Components digits;
    digits.forms[ROLE_A] = digits.forms[ROLE_B] = (RealForm){0};
    digits.block = choice->slice_depth;
    digits.counts[ROLE_A] = (int)min(digits_of(arithmetic->a), bytes);
    digits.counts[ROLE_B] = (int)min(digits_of(arithmetic->b), bytes);
    plan_split_operands(plan, p, choice->kernel, &digits);

    const int diagonals = (int)min(digits.counts[ROLE_A] + digits.counts[ROLE_B] - 1, bytes);
    PartialSums sums, estimates;
    plan_reserve_sums(plan, p, choice, TYPE_I32, diagonals, &sums);
    sums.predicate = (Predicate){PREDICATE_DIAGONAL, .diagonal = diagonals - 1};
    for (int diagonal = 0; diagonal < diagonals; diagonal++)
        multiply_diagonal(plan, p, choice, &digits, &sums, diagonal);
    plan_add_mirror(plan, p, choice, &sums.view, sums.slices * diagonals);
    step_set_flags(
        plan_add_finish(plan, p, &sums, plan_estimates(plan, p, choice, digits.flags, &estimates)),
        digits.flags);
}

const Algorithm SPLIT_INTEGERS = {supports,      cost, prepare, emit, .keeps_k_in_one_block = true,
                                  .k_stretch = 1};
