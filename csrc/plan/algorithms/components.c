#include "plan/algorithms/components.h"

#include <math.h>

#include "base/integers.h"
#include "plan/derived.h"
#include "plan/operands.h"
#include "select/architecture.h"
#include "select/fitted.h"
#include "select/passes.h"

FITTED(SPLIT_LAUNCHES, 17500)
FITTED(SPLIT_BYTES_PER_CYCLE, 1010)

static bool is_scaled(Type component) { return component == TYPE_F16; }

// The flags, each line's largest magnitude, and the components follow each other. A split zeroes
// all that comes before the components.
static void reserve(Plan *plan, Components *components, Role operand, const View *from, Type type) {
    const int k_axis = k_axis_of(from, operand);
    View *flags = &components->flags[operand], *largest = &components->largest[operand],
         *to = &components->views[operand];
    flags->type = TYPE_U64;
    flags->rank = 0;
    plan_reserve(plan, flags, plan->device, sizeof(uint64_t));

    view_copy(largest, from);
    largest->shape[k_axis] = 1;
    plan_reserve(plan, largest, plan->device, is_scaled(type) ? view_lay_out(largest) : 0);

    view_copy(to, from);
    to->type = type;
    to->shape[k_axis] =
        round_up(from->shape[k_axis], components->block) * components->counts[operand];
    const int inner = components->majors[operand] == K_MAJOR ? k_axis : mn_axis_of(from, operand);
    plan_reserve_aligned(plan, to, plan->device, inner, false);
}

static void split(Plan *plan, const Problem *p, const Kernel *kernel, Components *components,
                  Role operand) {
    const View *view = &p->views[operand];
    View from = *view, *to = &components->views[operand];
    view_collapse(&from);
    from.shape[k_axis_of(view, operand)] = view->shape[k_axis_of(view, operand)];
    components->majors[operand] = operand_major(p, kernel, operand);
    View real = from;
    lengthen_to_real_form(&real, operand, components->forms[operand]);
    const int64_t start = plan->device_workspace_bytes;
    reserve(plan, components, operand, &real, kernel->packed_type);
    View *const made[] = {to, &components->flags[operand], &components->largest[operand], NULL};
    Step *step = plan_derive(plan, STEP_SPLIT, p, operand, &from, made, start);
    if (step) {
        Move *move = &step->move;
        move->operand = operand;
        move->major = components->majors[operand];
        move->form = components->forms[operand];
        move->components = components->counts[operand];
        move->components_fall = operand == ROLE_B && to->type == TYPE_I8;
        move->block = components->block;
        move->scales.data = NULL;
        if (is_scaled(to->type)) step_set_view(step, &move->scales, &components->largest[operand]);
        step_set_view(step, &step->operand_flags[operand], &components->flags[operand]);
    }
    view_copy(&real, view);
    lengthen_to_real_form(&real, operand, components->forms[operand]);
    view_broadcast(&components->largest[operand], &real);
    spread_over_batch(to, view);
}

void plan_split_operands(Plan *plan, const Problem *p, const Kernel *kernel,
                         Components *components) {
    split(plan, p, kernel, components, ROLE_A);
    // b's digits fall, and its real form is not a's.
    if (!p->is_symmetric || p->b.type != TYPE_F32) {
        split(plan, p, kernel, components, ROLE_B);
        return;
    }
    view_copy_transposed(&components->views[ROLE_B], &components->views[ROLE_A]);
    view_copy_transposed(&components->largest[ROLE_B], &components->largest[ROLE_A]);
    view_copy(&components->flags[ROLE_B], &components->flags[ROLE_A]);
    components->majors[ROLE_B] = components->majors[ROLE_A];
}

void step_reads_components(Step *step, const Components *components, Predicate predicate) {
    Multiplication *multiply = &step->multiply;
    step->predicate = predicate;
    step_set_flags(step, components->flags);
    multiply->undoes_scales = is_scaled(components->views[ROLE_A].type);
    for (Role operand = ROLE_A; operand <= ROLE_B; operand++) {
        multiply->majors[operand] = components->majors[operand];
        if (multiply->undoes_scales)
            step_set_view(step, &multiply->largest[operand], &components->largest[operand]);
    }
}

double split_cost(const Choice *choice, const Workload *work, int diagonals) {
    const double size = type_size(choice->kernel->sum_type);
    const double bytes =
        workload_operands(work) * (size + fmax(size, 6)) + workload_results(work) * 8 * diagonals;
    return SPLIT_LAUNCHES + diagonals * pass_cycles(0) + bytes / SPLIT_BYTES_PER_CYCLE +
           choice->kernel->gpu.architecture->cycles(choice, work) +
           cycles_after_kernel(choice, work);
}
