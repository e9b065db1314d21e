#include "problem/gate.h"

void problem_of_gate(Problem *gate, const Problem *p) {
    static const char *const NAMES[ROLE_COUNT] = {"x",
                                                  "gate",
                                                  [ROLE_WEIGHT_SCALE] = "scale",
                                                  [ROLE_X_SCALE] = "x",
                                                  [ROLE_GROUP_SCALE] = "scale",
                                                  "zero",
                                                  [ROLE_OFFSETS] = "offsets"};
    problem_copy(gate, p);
    gate->names = NAMES;
    gate->has_new_result = true;
    gate->arithmetic.result = gate->d.type = p->arithmetic.epilogue;
    view_mark_unread(&gate->c);
    gate->epilogue = PLAIN_EPILOGUE;
    gate->epilogue.vectors = p->epilogue.vectors & ~ROLE_BIT(ROLE_BIAS);
    view_copy(&gate->b, &p->views[ROLE_GATE]);
    if (problem_reads(p, ROLE_WEIGHT_SCALE)) {
        View *scale = &gate->views[ROLE_WEIGHT_SCALE];
        view_copy(scale, &p->views[ROLE_GATE_SCALE]);
        view_broadcast(scale, &p->views[ROLE_WEIGHT_SCALE]);
    } else if (problem_reads(p, ROLE_GATE_SCALE)) {
        view_copy(&gate->views[ROLE_GROUP_SCALE], &p->views[ROLE_GATE_SCALE]);
    }
    gate->groups &= ~ROLE_BIT(ROLE_GROUP_ZERO);
    if (!problem_reads(p, ROLE_GATE_ZERO)) return;
    gate->groups |= ROLE_BIT(ROLE_GROUP_ZERO);
    view_copy(&gate->views[ROLE_GROUP_ZERO], &p->views[ROLE_GATE_ZERO]);
}

void problem_take_gate_sums(Problem *p, const View *sums) {
    view_copy(&p->views[ROLE_GATE_SUMS], sums);
    p->epilogue.gate = ROLE_BIT(ROLE_GATE_SUMS);
}
