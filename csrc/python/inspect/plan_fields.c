#include "python/inspect/plan_fields.h"

#include "base/integers.h"
#include "plan/chunking/iterator.h"
#include "select/choice.h"

typedef struct {
    const char *verb, *subject;
    Type from, to;
    int64_t bytes;
} Copies;

// An array is moved a few times at most, whether it is kept or brought for each chunk.
enum { MOST_KINDS = 8 * ROLE_COUNT };

// Of all the plans of a product. Each kind of copy is listed once.
typedef struct {
    int64_t chunks;
    int kinds;
    Copies copies[MOST_KINDS];
} Summary;

static const char *copy_verb(const Step *step) {
    static const char *const VERBS[] = {
        [STEP_UPLOAD] = "upload",     [STEP_DOWNLOAD] = "download",
        [STEP_COPY] = "copy",         [STEP_SCALE_ROWS] = "quantize",
        [STEP_QUANTIZE] = "quantize", [STEP_DEQUANTIZE] = "dequantize",
        [STEP_MEASURE] = "measure",   [STEP_REDUCE] = "reduce",
        [STEP_SPLIT] = "split"};
    return step->kind == STEP_COPY && step->move.reads_input ? "pack" : VERBS[step->kind];
}

static bool is_same_kind(const Copies *x, const Copies *y) {
    return strcmp(x->verb, y->verb) == 0 && strcmp(x->subject, y->subject) == 0 &&
           x->from == y->from && x->to == y->to;
}

static bool is_fused(const Plan *plan) {
    for (const Step *step = plan->first; step; step = step->next) {
        if (step->kind == STEP_FINISH && step->guard.tiles != OTHER_TILES) return false;
        if (step->kind == STEP_SELECT && step->nearest.bin_size == 1) return false;
    }
    return true;
}

static void add_copy(Summary *summary, const char *verb, const char *subject, Type from,
                     const View *to) {
    const Copies kind = {verb, subject, from, to->type, 0};
    Copies *copies = summary->copies;
    while (copies < summary->copies + summary->kinds && !is_same_kind(copies, &kind)) copies++;
    if (copies == summary->copies + summary->kinds) summary->copies[summary->kinds++] = kind;
    copies->bytes += view_size(to) * type_size(to->type);
}

static void add_plan(Summary *summary, const Plan *plan) {
    for (const Step *step = plan->first; step; step = step->next) {
        const NearestPass *pass = &step->nearest;
        const Move *move = &step->move;
        if (step->predicate.kind != PREDICATE_NONE || step->guard.tiles == OTHER_TILES) continue;
        if (step->kind == STEP_SKETCH && pass->filter.has_sketches) {
            add_copy(summary, "sketch", pass->sketched.name, pass->rows[pass->sketched.role].type,
                     &pass->sketch);
        } else if (step_is_move(step)) {
            add_copy(summary, copy_verb(step), move->subject,
                     step->kind == STEP_DEQUANTIZE ? move->format.type : move->from.type,
                     &move->to);
        }
    }
}

// Takes the chunks that are left to be like those since `earlier`.
static void extrapolate(Summary *summary, const Summary *earlier, const LoopNest *nest) {
    const int k = k_loop(nest);
    int64_t chunks = loop_count(nest, k) + loop_is_cut(nest, k); // one more finishes the sums
    for (int loop = 0; loop < k; loop++)
        chunks = saturating_product(chunks, loop_count(nest, loop));
    const double times =
        (double)(chunks - summary->chunks) / (double)(summary->chunks - earlier->chunks);
    summary->chunks = chunks;
    for (int kind = 0; kind < summary->kinds; kind++) {
        int64_t *bytes = &summary->copies[kind].bytes;
        *bytes += (int64_t)fmin(times * (double)(*bytes - earlier->copies[kind].bytes), 0x1p62);
    }
}

static Status add_chunks(Summary *summary, const Chunking *chunking, Plan *plan) {
    enum { MOST_VISITED = 1 << 16 }; // of what may be billions
    Summary halfway = {0};
    ChunkIterator iterator;
    for (iterator_begin(&iterator, chunking, false); iterator_next(&iterator, plan);) {
        if (plan_check(plan) != STATUS_OK) return raised_unless(PyErr_NoMemory());
        add_plan(summary, plan);
        summary->chunks = iterator.chunk_count;
        TRY(raised_unless(PyErr_CheckSignals() == 0));
        if (summary->chunks == MOST_VISITED / 2) halfway = *summary;
        if (summary->chunks < MOST_VISITED) continue;
        extrapolate(summary, &halfway, &chunking->nest);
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

PyObject *plan_fields(const Chunking *chunking) {
    const Plan *whole = chunking->whole;
    const Problem *p = chunking->problem;
    const Choice *choice = chunking->choice;
    int64_t workspace = whole->host_workspace_bytes + whole->device_workspace_bytes;
    int64_t k_chunks = 1;
    Summary summary = {.chunks = 1};
    if (!chunking->is_cut) {
        add_plan(&summary, whole);
    } else {
        Plan plan;
        plan_begin(&plan, whole->device);
        const Status status = add_chunks(&summary, chunking, &plan);
        plan_clear(&plan);
        if (status != STATUS_OK) return NULL;
        const LoopNest *nest = &chunking->nest;
        choice = &nest->choice;
        workspace = chunking_workspace_bytes(chunking);
        if (chunking->stages_result && chunking->staged_result.device == HOST)
            workspace += view_span(&chunking->staged_result);
        k_chunks = loop_count(nest, k_loop(nest));
    }
    const Cluster *cluster = &choice->partition.cluster;
    // clang-format off
    return Py_BuildValue(
        "{ss ss sz ss sL sL sL sL sL sL s(iii) sO sN sL sO sN}",
        "backend", BACKEND_NAMES[choice->kernel->backend],
        "kernel", choice->kernel->name,
        "fallback", choice->fallback.kernel ? choice->fallback.kernel->name : NULL,
        "reason", choice_reason(chunking->choice, p, chunking->options),
        "batch", (long long)problem_batch(p),
        "m", (long long)(p->transposed ? problem_n(p) : problem_m(p)),
        "n", (long long)(p->transposed ? problem_m(p) : problem_n(p)),
        "k", (long long)problem_k(p),
        "tiles", (long long)summary.chunks,
        "splits", (long long)k_chunks * choice->partition.slices * cluster->k,
        "cluster", cluster->m, cluster->n, cluster->k,
        "fused", is_fused(whole) && k_chunks == 1 ? Py_True : Py_False,
        "copies", copies_as_list(&summary),
        "workspace", (long long)workspace,
        "gated", problem_has_gate(p) ? Py_True : Py_False,
        "experts", problem_is_grouped(p) ? PyLong_FromLongLong(problem_experts(p))
                                         : Py_NewRef(Py_None));
    // clang-format on
}
