// Plans a product: brings each operand to where, and into the form, that the chosen kernel needs.
#include "base/integers.h"
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"

static void bring_epilogues_inputs(Plan *plan) {
    for (Role role = ROLE_C; role < problem_roles(&plan->problem); role++)
        plan_bring_input(plan, role);
}

static bool can_fuse(const Choice *choice, const Problem *p) {
    if (kernel_is_on_host(choice->kernel)) return true;
    const Arithmetic *arithmetic = &p->arithmetic;
    const Type sum = choice->kernel->sum_type;
    const bool has_epilogue =
        sum == arithmetic->epilogue || (arithmetic->epilogue == TYPE_F32 && type_size(sum) <= 4);
    return choice->partition.slices == 1 && choice->kernel->scheme != SCHEME_DIGITS &&
           has_epilogue && is_fusable(arithmetic->result, arithmetic->epilogue) &&
           (!problem_has_layer_terms(p) || choice->kernel->gpu.launch_layer);
}

// The CPU's driver packs as it goes, so it needs only host memory.
static void stage_input_for_cpu(Plan *plan, Role input) {
    View *view = &plan->problem.views[input];
    if (!problem_reads(&plan->problem, input) || view->device == HOST) return;
    View from = *view;
    view_collapse(&from);
    View to = from;
    plan_reserve(plan, &to, HOST, view_lay_out_like(&to, &from));
    plan_add_transfer(plan, role_name(&plan->problem, input), &to, &from);
    view_broadcast(&to, view);
    *view = to;
}

// Points the plan's d at the workspace unless the result can be written in place, and says which.
static bool stage_result(Plan *plan, const View *result, int place) {
    Problem *p = &plan->problem;
    if (result->device == place && !problem_overwrites_input(p) &&
        (place == HOST || result->type == p->arithmetic.result)) {
        return false;
    }
    p->d.type = p->arithmetic.result;
    plan_reserve(plan, &p->d, place, view_lay_out_like(&p->d, result));
    return true;
}

static void multiply_plainly(Plan *plan) {
    View sums;
    plan_reserve_sums(plan, &sums, plan->kernel->sum_type, plan->choice.partition.slices);
    if (plan->choice.partition.slices > 0) plan_add(plan, STEP_MULTIPLY, "out", &sums, &sums);
    if (!kernel_is_on_host(plan->kernel)) plan_estimate(plan);
    plan_finish_sums(plan, &sums);
}

static Scheme scheme_of(const Plan *plan) {
    return problem_k(&plan->problem) > 0 ? plan->kernel->scheme : SCHEME_NONE;
}

// A scheme reads any strides, and integers of any size.
static void bring_operands(Plan *plan) {
    const Scheme scheme = scheme_of(plan);
    if (scheme == SCHEME_NONE) plan_pack_operands(plan);
    for (Role operand = ROLE_A; operand <= ROLE_B && scheme != SCHEME_NONE; operand++) {
        const Type own = value_type_of(&plan->problem, operand);
        plan_bring_operand(plan, operand, scheme == SCHEME_SPLIT ? TYPE_F32 : own);
    }
}

static void multiply(Plan *plan) {
    const Scheme scheme = scheme_of(plan);
    if (scheme == SCHEME_NONE) multiply_plainly(plan);
    if (scheme == SCHEME_SPLIT) plan_split_floats(plan);
    if (scheme == SCHEME_DIGITS) plan_split_integers(plan);
}

static void bring_inputs(Plan *plan) {
    Problem *p = &plan->problem;
    if (kernel_is_on_host(plan->kernel)) {
        for (Role input = 0; input < problem_roles(p); input++) stage_input_for_cpu(plan, input);
        return;
    }
    if (problem_is_complex(p)) {
        plan_bring_input(plan, ROLE_A);
        plan_bring_input(plan, ROLE_B);
    } else {
        bring_operands(plan);
    }
    bring_epilogues_inputs(plan);
}

static void multiply_parts(Plan *plan, const View *result) {
    View products;
    plan_take_parts(plan, &products);
    plan->fused = can_fuse(&plan->choice, &plan->problem);
    if (!kernel_is_on_host(plan->kernel)) bring_operands(plan);
    multiply(plan);
    plan_add(plan, STEP_COMBINE, "out", result, &products);
}

void plan_product(Plan *plan, const Problem *problem, const Choice *choice) {
    plan->choice = *choice;
    plan->kernel = choice->kernel;
    Problem *p = &plan->problem;
    problem_copy(p, problem);
    plan->fused = can_fuse(choice, p);
    if (view_size(&p->d) == 0) return;

    bring_inputs(plan);
    const bool is_staged =
        stage_result(plan, &problem->d, kernel_is_on_host(plan->kernel) ? HOST : plan->device);
    View result;
    view_copy(&result, &p->d);
    if (problem_is_complex(p)) {
        multiply_parts(plan, &result);
    } else {
        multiply(plan);
    }
    if (!is_staged) return;
    plan_add_transfer(plan, "out", &problem->d, &result);
    plan->overwrites_input = problem_overwrites_input(problem);
}

void plan_finish(Plan *plan, const Problem *problem, const Choice *choice, const View *sums) {
    plan->choice = *choice;
    plan->choice.partition.slices = 1;
    plan->fused = false;
    Problem *p = &plan->problem;
    problem_copy(p, problem);
    bring_epilogues_inputs(plan);
    const bool is_staged = stage_result(plan, &problem->d, plan->device);
    plan_add(plan, STEP_FINISH, "out", &p->d, sums);
    if (is_staged) plan_add_transfer(plan, "out", &problem->d, &p->d);
}

// Even what needs no packing stops over. So only kernels write what is kept, in the same stream as
// those that still read what was there before.
void plan_load(Plan *plan, const Problem *problem, Role input, const View *to, const View *from) {
    const char *name = role_name(problem, input);
    const Type value_type = value_type_of(problem, input);
    const View source = must_round_first(from, value_type, to->type)
                            ? plan_add_staging_copy(plan, name, from, plan->device, value_type)
                            : *from;
    plan_add(plan, STEP_COPY, name, to, &source);
}

bool plan_reserve_staged(Plan *plan, const Problem *problem, const Choice *choice, Role input,
                         View *staged) {
    Plan trial;
    plan_begin(&trial, plan->device);
    trial.choice = *choice;
    trial.kernel = choice->kernel;
    problem_copy(&trial.problem, problem);
    // Each tile quantizes its own rows, and takes its components or parts from the values as they
    // are.
    if (input > ROLE_B || choice->kernel->scheme != SCHEME_NONE || problem_is_complex(problem) ||
        (input == ROLE_A && problem_scales_a(problem))) {
        plan_bring_input(&trial, input);
    } else {
        plan_pack_operand(&trial, input);
    }
    if (trial.step_count == 0) return false;
    view_copy(staged, &trial.problem.views[input]);
    plan_reserve(plan, staged, plan->device, min(view_span(staged), IMPOSSIBLE_SIZE));
    view_broadcast(staged, &problem->views[input]);
    return true;
}
