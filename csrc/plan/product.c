#include "plan/product.h"

#include "base/integers.h"
#include "base/stack.h"
#include "plan/algorithms/algorithms.h"
#include "plan/groups.h"
#include "plan/operands.h"
#include "plan/sums.h"
#include "problem/gate.h"
#include "select/algorithm.h"

static const Algorithm *algorithm_for(const Problem *p, const Choice *choice) {
    const Kernel *kernel = choice->kernel;
    return problem_is_nearest(p) && !kernel_is_on_host(kernel) ? &NEAREST : kernel->algorithm;
}

// The CPU's driver packs as it goes, so it needs only host memory.
static void bring_to_host(Plan *plan, Problem *p, Role input) {
    View *view = &p->views[input];
    if (!problem_reads(p, input) || view->device == HOST) return;
    View from = *view;
    view_collapse(&from);
    View to = from;
    plan_reserve(plan, &to, HOST, view_lay_out_like(&to, &from));
    plan_add_copy(plan, role_name(p, input), &to, &from);
    view_broadcast(&to, view);
    *view = to;
}

static void bring_epilogue_inputs(Plan *plan, Problem *p, RoleSet roles) {
    FOR_EACH_ROLE (input, roles & EPILOGUE_ROLES) plan_bring_input(plan, p, input);
}

// Kernels that widen the weight keep their sums in range by themselves.
static bool must_scale_x(const Problem *p, const Algorithm *algorithm) {
    return problem_scales_x(p) &&
           !(algorithm->weight_types && p->a.type == p->arithmetic.a && !p->quantizes_x);
}

// Both products read the same x, so it is brought first.
OWN_FRAME static void multiply_gate(Plan *plan, Problem *p, const Choice *choice) {
    if (p->a.device == HOST) plan_bring_input(plan, p, ROLE_A);
    Problem gate;
    problem_of_gate(&gate, p);
    plan_reserve(plan, &gate.d, plan->device, view_lay_out(&gate.d));
    plan_product(plan, &gate, choice);
    problem_take_gate_sums(p, &gate.d);
}

static void bring_inputs(Plan *plan, Problem *p, const Choice *choice) {
    if (kernel_is_on_host(choice->kernel)) {
        FOR_EACH_ROLE (input, problem_roles(p)) bring_to_host(plan, p, input);
        return;
    }
    const Algorithm *algorithm = algorithm_for(p, choice);
    const RoleSet given = problem_roles(p);
    if (must_scale_x(p, algorithm)) (p->quantizes_x ? plan_quantize_x : plan_scale_x)(plan, p);
    p->scales_x = false;
    plan_bring_input(plan, p, ROLE_OFFSETS);
    if (problem_has_gate(p) && !(problem_may_pair(p) && can_fuse(p, choice)))
        multiply_gate(plan, p, choice);
    if (p->groups && !algorithm->weight_types) plan_dequantize_operands(plan, p);
    if (!algorithm->weight_types) p->format = PLAIN_FORMAT;
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        if (operand == ROLE_B && p->is_symmetric) view_copy_transposed(&p->b, &p->a);
        algorithm->prepare(plan, p, choice, operand);
    }
    if (problem_has_gate(p)) algorithm->prepare(plan, p, choice, ROLE_GATE);
    bring_epilogue_inputs(plan, p, given);
}

// Points the outputs at the workspace unless they can be written in place, and says which.
static bool stage_result(Plan *plan, Problem *p, const View *result, int place) {
    if (result->device == place && !problem_overwrites_input(p) &&
        (place == HOST || result->type == p->arithmetic.result)) {
        return false;
    }
    FOR_EACH_ROLE (output, problem_outputs(p)) {
        View *view = &p->views[output];
        view->type = problem_output_type(p, output);
        plan_reserve(plan, view, place, view_lay_out_like(view, result));
    }
    for (int i = 0; i < PREACTIVATIONS && p->epilogue.to_preactivation[i]; i++) {
        View preactivation;
        plan_reserve(plan, &preactivation, place, view_span(&p->d));
        p->epilogue.to_preactivation[i] = (intptr_t)preactivation.data - (intptr_t)p->d.data;
    }
    return true;
}

static void deliver_result(Plan *plan, const Problem *problem, const Problem *staged) {
    FOR_EACH_ROLE (output, problem_outputs(problem))
        plan_add_copy(plan, "out", &problem->views[output], &staged->views[output]);
    for (int i = 0; i < PREACTIVATIONS && staged->epilogue.to_preactivation[i]; i++) {
        View to = problem->d, from = staged->d;
        to.data += problem->epilogue.to_preactivation[i];
        from.data += staged->epilogue.to_preactivation[i];
        plan_add_copy(plan, "out", &to, &from);
    }
}

void plan_product(Plan *plan, const Problem *problem, const Choice *given) {
    if (view_size(&problem->d) == 0) return;
    Problem p;
    problem_copy(&p, problem);
    // Another product's chunk may be symmetric by chance, but later chunks need what it makes of b.
    p.is_symmetric = !kernel_is_on_host(given->kernel) && (p.is_of_symmetric || !p.is_chunk) &&
                     problem_is_symmetric(problem);
    p.is_of_symmetric |= p.is_symmetric;
    Choice own = *given, *choice = &own;
    own.is_triangular &= p.is_symmetric; // one choice serves all of a product's chunks
    bring_inputs(plan, &p, choice);
    const bool is_staged = stage_result(plan, &p, &problem->d,
                                        kernel_is_on_host(choice->kernel) ? HOST : plan->device);
    Problem staged; // which the algorithm cannot change
    if (is_staged) problem_copy(&staged, &p);
    algorithm_for(&p, choice)->emit(plan, &p, choice);
    if (!is_staged) return;
    deliver_result(plan, problem, &staged);
    plan->overwrites_input = problem_overwrites_input(problem);
}

void plan_finish(Plan *plan, const Problem *problem, const PartialSums *sums,
                 const PartialSums *estimates) {
    Problem p;
    problem_copy(&p, problem);
    p.ragged.axis = RAGGED_NONE; // every expert has its sums, so no offsets need be brought
    bring_epilogue_inputs(plan, &p, problem_roles(&p));
    const bool is_staged = stage_result(plan, &p, &problem->d, plan->device);
    plan_add_finish(plan, &p, sums, estimates);
    if (is_staged) deliver_result(plan, problem, &p);
}

bool plan_reserve_staged(Plan *plan, const Problem *problem, const Choice *choice, Role input,
                         View *staged) {
    Plan trial;
    Problem p;
    plan_begin_trial(&trial, plan->device);
    problem_copy(&p, problem);
    // Each chunk scales or repeats its own lines, and a weight in groups is kept as it is stored.
    if (!role_is_operand(input) || problem_scales(&p, input) || must_repeat_lines(&p, input) ||
        (input != ROLE_A && p.groups)) {
        plan_bring_input(&trial, &p, input);
    } else {
        algorithm_for(&p, choice)->prepare(&trial, &p, choice, input);
    }
    if (trial.step_count == 0) return false;
    view_copy(staged, &p.views[input]);
    plan_reserve(plan, staged, plan->device, min(view_span(staged), IMPOSSIBLE_SIZE));
    view_broadcast(staged, &problem->views[input]);
    return true;
}

// Even what needs no packing gets a staging copy. So only kernels write what is kept, in the same
// stream as those that still read what was there before.
void plan_load(Plan *plan, const Problem *problem, Role input, const View *to, const View *from) {
    const char *name = role_name(problem, input);
    const Type value_type = value_type_of(problem, input);
    const View source = must_round_first(from, value_type, to->type)
                            ? plan_add_staging_copy(plan, name, from, plan->device, value_type)
                            : *from;
    plan_add_move(plan, STEP_COPY, name, to, &source);
}
