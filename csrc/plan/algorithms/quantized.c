// The kernel reads a quantized weight as it is stored, and applies each group's scale as it adds
// that group's sums to its total. Either it widens the weight in registers, or x is quantized too.
#include "plan/algorithms/algorithms.h"
#include "plan/operands.h"
#include "select/architecture.h"
#include "select/passes.h"

static int64_t supports_weight_only(const Kernel *kernel, const Workload *work) {
    const bool takes = (kernel->algorithm->weight_types & TYPE_BIT(workload_stored_type(work))) &&
                       (kernel->operand_types & TYPE_BIT(work->arithmetic.a)) &&
                       !(work->traits & (QUANTIZES_X | IS_REPRODUCIBLE)) &&
                       (kernel->promotes || !(work->traits & HAS_SEVERAL_GROUPS));
    return takes ? MAX_SLICE_DEPTH : 0;
}

static int64_t supports_block_scaled(const Kernel *kernel, const Workload *work) {
    const bool takes = (kernel->algorithm->weight_types & TYPE_BIT(workload_stored_type(work))) &&
                       (work->traits & (QUANTIZES_X | IS_REPRODUCIBLE)) == QUANTIZES_X;
    return takes ? MAX_SLICE_DEPTH : 0;
}

static double cost(const Choice *choice, const Workload *work) {
    return choice->kernel->gpu.architecture->cycles(choice, work) +
           cycles_after_kernel(choice, work);
}

static void prepare(Plan *plan, Problem *p, const Choice *choice, Role operand) {
    const bool is_stored = operand != ROLE_A || p->quantizes_x;
    plan_align_operand(plan, p, choice->kernel, operand,
                       is_stored ? storage_type(p->format.type) : p->arithmetic.a);
    if (operand != ROLE_B) return;
    FOR_EACH_ROLE (role, p->groups & B_ROLES) plan_bring_input(plan, p, role);
}

// A scale for each output is that of one group, as deep as K.
static void emit(Plan *plan, Problem *p, const Choice *choice) {
    if (problem_reads(p, ROLE_WEIGHT_SCALE)) {
        view_copy(&p->views[ROLE_GROUP_SCALE], &p->views[ROLE_WEIGHT_SCALE]);
        p->epilogue.vectors &= ~ROLE_BIT(ROLE_WEIGHT_SCALE);
        p->groups |= ROLE_BIT(ROLE_GROUP_SCALE);
    }
    DIRECT.emit(plan, p, choice);
}

const Algorithm WEIGHT_ONLY = {supports_weight_only,         cost,          prepare, emit,
                               .weight_types = WEIGHT_TYPES, .k_stretch = 1};
const Algorithm BLOCK_SCALED = {
    supports_block_scaled, cost, prepare, emit, .weight_types = TYPE_BIT(TYPE_E4M3),
    .k_stretch = 1};
