#include "python/inspect/plan_fields.h"

#include "base/integers.h"
#include "plan/chunking/iterator.h"

typedef struct {
    const char *verb, *subject;
    Type from, to;
    int64_t bytes;
} Copies;

// Of all the plans of a product. Each kind of copy is listed once.
typedef struct {
    int64_t tiles;
    int kinds;
    Copies copies[2 * MAX_STEPS];
} Summary;

static const char *copy_verb(const Step *step) {
    if (step->kind == STEP_QUANTIZE) return "quantize";
    if (step->kind == STEP_SPLIT) return "split";
    if (step->to.device != step->from.device)
        return step->to.device == HOST ? "download" : "upload";
    return step->reads_input ? "pack" : "copy";
}

static bool is_same_kind(const Copies *x, const Copies *y) {
    return strcmp(x->verb, y->verb) == 0 && strcmp(x->subject, y->subject) == 0 &&
           x->from == y->from && x->to == y->to;
}

static void add_plan(Summary *summary, const Plan *plan) {
    summary->tiles += plan->choice.kernel != NULL;
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const bool is_copy =
            step->kind == STEP_COPY || step->kind == STEP_QUANTIZE || step->kind == STEP_SPLIT;
        if (!is_copy || step->gate != GATE_NONE) continue;
        const Copies kind = {copy_verb(step), step->subject, step->from.type, step->to.type, 0};
        Copies *copies = summary->copies;
        while (copies < summary->copies + summary->kinds && !is_same_kind(copies, &kind)) copies++;
        if (copies == summary->copies + summary->kinds) summary->copies[summary->kinds++] = kind;
        copies->bytes += view_size(&step->to) * type_size(step->to.type);
    }
}

// Takes the tiles that are left to be like those since `earlier`.
static void extrapolate(Summary *summary, const Summary *earlier, const Sweep *sweep) {
    const int k = k_loop(sweep);
    int64_t tiles = loop_count(sweep, k) + loop_is_cut(sweep, k); // one more finishes the sums
    for (int loop = 0; loop < k; loop++) tiles = saturating_product(tiles, loop_count(sweep, loop));
    const double times =
        (double)(tiles - summary->tiles) / (double)(summary->tiles - earlier->tiles);
    summary->tiles = tiles;
    for (int kind = 0; kind < summary->kinds; kind++) {
        int64_t *bytes = &summary->copies[kind].bytes;
        *bytes += (int64_t)fmin(times * (double)(*bytes - earlier->copies[kind].bytes), 0x1p62);
    }
}

static Status add_tiles(Summary *summary, const Tiling *tiling) {
    enum { MOST_VISITED = 1 << 16 }; // of what may be billions
    Summary halfway = {0};
    Walk walk;
    Plan plan;
    for (walk_begin(&walk, tiling, false); walk_next(&walk, &plan);) {
        add_plan(summary, &plan);
        TRY(raised_unless(PyErr_CheckSignals() == 0));
        if (summary->tiles == MOST_VISITED / 2) halfway = *summary;
        if (summary->tiles < MOST_VISITED) continue;
        extrapolate(summary, &halfway, &tiling->sweep);
        break;
    }
    return STATUS_OK;
}

static PyObject *copies_as_list(const Summary *summary) {
    PyObject *list = PyList_New(0);
    for (const Copies *each = summary->copies; list && each < summary->copies + summary->kinds;
         each++) {
        list_append(&list, Py_BuildValue("ssssL", each->verb, each->subject, type_name(each->from),
                                         type_name(each->to), (long long)each->bytes));
    }
    return list;
}

PyObject *plan_fields(const Tiling *tiling) {
    const Plan *whole = tiling->whole;
    const Problem *p = tiling->problem;
    const Choice *choice = &whole->choice;
    int64_t workspace = whole->host_workspace_bytes + whole->device_workspace_bytes;
    int64_t k_tiles = 1;
    Summary summary = {0};
    if (!tiling->is_cut) {
        add_plan(&summary, whole);
    } else {
        if (add_tiles(&summary, tiling) != STATUS_OK) return NULL;
        const Sweep *sweep = &tiling->sweep;
        choice = &sweep->choice;
        workspace = tiling_workspace_bytes(tiling);
        if (tiling->has_detour && tiling->detour.device == HOST)
            workspace += view_span(&tiling->detour);
        k_tiles = loop_count(sweep, k_loop(sweep));
    }
    const Cluster *cluster = &choice->division.cluster;
    // clang-format off
    return Py_BuildValue(
        "{ss ss ss sL sL sL sL sL sL s(iii) sO sN sL}",
        "backend", BACKEND_NAMES[choice->kernel->backend],
        "kernel", choice->kernel->name,
        "reason", choice_reason(&whole->choice, p, tiling->options),
        "batch", (long long)problem_batch(p),
        "m", (long long)(p->transposed ? problem_n(p) : problem_m(p)),
        "n", (long long)(p->transposed ? problem_m(p) : problem_n(p)),
        "k", (long long)problem_k(p),
        "tiles", (long long)summary.tiles,
        "splits", (long long)k_tiles * choice->division.planes * cluster->k,
        "cluster", cluster->m, cluster->n, cluster->k,
        "fused", whole->fused && !whole->combines && k_tiles == 1 ? Py_True : Py_False,
        "copies", copies_as_list(&summary),
        "workspace", (long long)workspace);
    // clang-format on
}
