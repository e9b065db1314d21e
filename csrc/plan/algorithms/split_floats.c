// float32 as three bfloat16 components, or as two float16 components that are scaled line by line.
// The kernel takes each step of K as one stage for each component, from the smallest. If a value
// cannot be split, that launch does nothing, and a simt kernel, which otherwise does nothing, takes
// its place. A complex product is multiplied in its real form: see problem/formulas/components.h.
#include "plan/algorithms/algorithms.h"
#include "plan/algorithms/companions.h"
#include "plan/algorithms/components.h"
#include "plan/operands.h"
#include "plan/sums.h"
#include "problem/formulas/components.h"

// One value that cannot be split changes how all others are summed, which is not reproducible.
static int64_t supports(const Kernel *kernel, const Workload *work) {
    const bool loses_digits = kernel->packed_type == TYPE_F16;
    if (loses_digits && !(work->traits & (ALLOWS_FP16X3 | NAMES_KERNEL))) return 0;
    if (work->traits & IS_REPRODUCIBLE) return 0;
    return kernel_deepest_slice(kernel, &work->arithmetic) /
           (work->traits & COMPLEX_TRAITS ? 2 : 1);
}

static double cost(const Choice *choice, const Workload *work) {
    if ((work->traits & COMPLEX_TRAITS) != COMPLEX_TRAITS) return split_cost(choice, work, 0);
    Workload real = *work;
    real.traits &= ~A_IS_COMPLEX;
    real.m /= 2;
    real.k *= 2;
    Choice deeper = *choice;
    deeper.slice_depth *= 2;
    return split_cost(&deeper, &real, 0);
}

// A split reads any strides.
static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    (void)choice;
    plan_bring_operand(plan, p, operand,
                       type_is_complex(p->views[operand].type) ? TYPE_C64 : TYPE_F32);
}

static bool has_dense_rows(const View *view) {
    return view_columns(view) == 1 || view->strides[column_axis(view)] == type_size(view->type);
}

// Whether the epilogue is the same on a result of parts.
static bool has_real_form(const Problem *p) {
    return p->epilogue.alpha.imaginary == 0 && p->epilogue.beta.imaginary == 0 &&
           has_dense_rows(&p->d) && (!problem_reads_c(p) || has_dense_rows(&p->c));
}

static void view_as_parts(View *view) {
    view->type = type_part(view->type);
    view->shape[column_axis(view)] *= 2;
    view->strides[column_axis(view)] = type_size(view->type);
}

static void multiply_components(Plan *plan, const Problem *p, const Choice *choice,
                                const View *sums, Components *components) {
    const int count = FLOAT_COMPONENTS(choice->kernel->packed_type);
    const bool doubles_k = type_is_complex(p->a.type), doubles_n = type_is_complex(p->b.type);
    components->block = choice->kernel->tile_k;
    components->counts[ROLE_A] = components->counts[ROLE_B] = count;
    components->forms[ROLE_A] = (RealForm){0, doubles_k};
    components->forms[ROLE_B] = (RealForm){doubles_n, doubles_k};
    plan_split_operands(plan, p, choice->kernel, components);

    Problem longer;
    problem_copy(&longer, p);
    view_copy(&longer.a, &components->views[ROLE_A]);
    view_copy(&longer.b, &components->views[ROLE_B]);
    if (sums) problem_redirect_sums(&longer, sums);
    if (doubles_n) {
        view_as_parts(&longer.c);
        view_as_parts(&longer.d);
    }
    Choice deeper = *choice;
    deeper.slice_depth *= count << doubles_k;
    step_reads_components(plan_add_multiply(plan, &longer, &deeper, sums ? &longer.d : NULL),
                          components, (Predicate){.kind = PREDICATE_IF_SPLIT});
}

// Returns whether it has left sums for the finish step.
static bool multiply(Plan *plan, Problem *p, const Choice *choice, PartialSums *sums) {
    const bool fuses = can_fuse(p, choice) && (!problem_is_complex(p) || has_real_form(p));
    const View *target = fuses ? NULL : &sums->view;
    if (target) plan_reserve_sums(plan, p, choice, type_of_sums(p, choice->kernel), 1, sums);
    Components components;
    multiply_components(plan, p, choice, target, &components);

    const Step *before = plan->last;
    const Choice fallback = choose_simt_beside(choice, TYPE_F32, p->ragged.axis);
    plan_add_multiply(plan, p, &fallback, target);
    plan_predicate_steps_after(before, (Predicate){.kind = PREDICATE_UNLESS_SPLIT},
                               components.flags);
    plan_add_mirror(plan, p, choice, fuses ? &p->d : target, choice->partition.slices);
    return !fuses;
}

static void emit(Plan *plan, Problem *p, const Choice *choice) {
    if (problem_k(p) == 0) {
        DIRECT.emit(plan, p, choice);
        return;
    }
    // Only b's parts can come out side by side.
    const bool swaps = type_is_complex(p->a.type) && !type_is_complex(p->b.type);
    if (swaps) problem_transpose(p);
    PartialSums sums;
    if (!multiply(plan, p, choice, &sums)) return;
    if (swaps) {
        problem_transpose(p);
        view_swap_axes(&sums.view, row_axis(&p->d), column_axis(&p->d));
    }
    plan_add_finish(plan, p, &sums, NULL);
}

const Algorithm SPLIT_FLOATS = {supports,      cost, prepare, emit, .rounds_asymmetrically = true,
                                .k_stretch = 3};
