// See problem/gate.h.
#include "problem/gate.h"
#include "cpu/layers/layers.h"
#include "cpu/layers/parts.h"

static Status drive_both(Drive *drive, const Kernel *kernel, Problem *part, char *memory,
                         Run *run) {
    Problem gate;
    problem_of_gate(&gate, part);
    gate.d.data = memory;
    gate.d.swapped = false;
    view_lay_out(&gate.d);
    TRY(drive(kernel, &gate, run));
    problem_take_gate_sums(part, &gate.d);
    return drive(kernel, part, run);
}

Status drive_gate_first(Drive *drive, const Kernel *kernel, const Problem *problem, Run *run) {
    const int64_t row_bytes = problem_n(problem) * type_size(problem->arithmetic.epilogue);
    return drive_in_parts(drive, kernel, problem, run,
                          (PartTask){drive_both, row_bytes, "the gate's sums"});
}
