#include "python/inspect/tuned.h"

#include "gpu/runtime/device.h"
#include "select/tuning.h"

static TunedConfig *winners; // sorted by subject; NULL until the store has been read
static size_t winner_count;

// The store has these names, so they never change.
static const struct {
    int flag;
    const char *name;
} LAYOUTS[] = {{IS_TRANSPOSED, "transposed"},
               {A_STRADDLES, "a_straddles"},
               {B_STRADDLES, "b_straddles"},
               {B_IS_MN_MAJOR, "b_mn_major"}};

enum { LAYOUT_COUNT = sizeof LAYOUTS / sizeof *LAYOUTS };

static int compare_subjects(const void *x, const void *y) {
    return memcmp(x, y, sizeof(TuningKey));
}

static const TunedConfig *find_winner(TuningKey subject) {
    const TunedConfig *own =
        bsearch(&subject, winners, winner_count, sizeof *winners, compare_subjects);
    if (own) return own;
    // So that tuning gemm also serves matmul, whose result is narrower.
    subject.result = subject.sum;
    return bsearch(&subject, winners, winner_count, sizeof *winners, compare_subjects);
}

// May leave an exception.
static bool admit_candidate(TunedConfig *winner, PyObject *candidate) {
    const char *name = NULL;
    Partition *partition = &winner->choice.partition;
    Cluster *cluster = &partition->cluster;
    Options named;
    if (!PyArg_Parse(candidate, "(s(iii)l)", &name, &cluster->m, &cluster->n, &cluster->k,
                     &partition->slices) ||
        !options_set_backend(&named, name))
        return false;
    winner->choice.kernel = named.kernel;
    return tuning_admit(winner, &gpu_description(winner->subject.device)->traits);
}

Status choose_winner(Choice *choice, const Call *call, int device) {
    choice->kernel = NULL;
    PyObject *candidate = call->arguments[KEY_CANDIDATE];
    if (call->problem.is_layer) return STATUS_OK;
    if (!winners) TRY(discard_result(PyObject_CallNoArgs(hooks.load_winners)));
    if (winner_count == 0 && !candidate) return STATUS_OK;

    const GpuTraits *gpu = &gpu_description(device)->traits;
    TunedConfig own = tuning_describe(&call->problem, &call->options, gpu, device);
    if (candidate && !admit_candidate(&own, candidate))
        return fail_on_value(STATUS_VALUE_ERROR, "_candidate", candidate, "one for this product");
    const TunedConfig *winner = candidate ? &own : find_winner(own.subject);
    if (winner) *choice = tuning_apply(winner, own.layout, &call->problem, &call->options, gpu);
    return STATUS_OK;
}

static PyObject *candidate_as_tuple(const Choice *choice) {
    const Cluster *cluster = &choice->partition.cluster;
    return Py_BuildValue("s(iii)L", choice->kernel->name, cluster->m, cluster->n, cluster->k,
                         (long long)choice->partition.slices);
}

static void append_candidate(const Choice *choice, void *context) {
    PyObject **list = (PyObject **)context;
    if (*list) list_append(list, candidate_as_tuple(choice));
}

PyObject *survey_candidates(const Call *call, int device, const Choice *untuned) {
    const GpuTraits *gpu = &gpu_description(device)->traits;
    const TunedConfig own = tuning_describe(&call->problem, &call->options, gpu, device);
    const Workload work = search_workload(&call->problem, &call->options, gpu);
    PyObject *candidates = PyList_New(0);
    search_candidates(&work, &call->options, (Visitor){append_candidate, (void *)&candidates});
    PyObject *layout = candidates ? PyList_New(0) : NULL;
    for (int i = 0; layout && i < LAYOUT_COUNT; i++) {
        if (own.layout & LAYOUTS[i].flag)
            list_append(&layout, PyUnicode_FromString(LAYOUTS[i].name));
    }
    const TuningKey *s = &own.subject;
    return Py_BuildValue("i(sllllssssNN)NNN", device,
                         s->backends == GPU_BACKENDS ? "auto" : call->options.backend_name, s->m,
                         s->n, s->k, s->batch, type_name(s->a), type_name(s->b), type_name(s->sum),
                         type_name(s->result), PyBool_FromLong(s->is_reproducible),
                         PyBool_FromLong(s->allows_fp16x3), layout, candidate_as_tuple(untuned),
                         candidates);
}

// These three are converters for "O&".
static int to_type(PyObject *name, Type *type) {
    for (*type = 0; *type < TYPE_COUNT; (*type)++) {
        if (is_text(name, type_name(*type))) return true;
    }
    return false;
}

static int to_flag(PyObject *value, int *flag) {
    *flag = value == Py_True;
    return PyBool_Check(value);
}

// A name that is unknown here makes it a layout that no call has.
static int to_layout(PyObject *names, int *layout) {
    if (!PyList_Check(names)) return false;
    *layout = 0;
    for (Py_ssize_t index = 0; index < PyList_Size(names); index++) {
        int i = 0;
        while (i < LAYOUT_COUNT && !is_text(PyList_GetItem(names, index), LAYOUTS[i].name)) i++;
        *layout |= i < LAYOUT_COUNT ? LAYOUTS[i].flag : -1;
    }
    return true;
}

// May leave an exception.
static bool admit_entry(TunedConfig *winner, PyObject *entry) {
    TuningKey *s = &winner->subject;
    const char *backend = NULL;
    PyObject *candidate = NULL;
    Options options;
    if (!PyArg_ParseTuple(entry, "i(sllllO&O&O&O&O&O&)O&O", &s->device, &backend, &s->m, &s->n,
                          &s->k, &s->batch, to_type, &s->a, to_type, &s->b, to_type, &s->sum,
                          to_type, &s->result, to_flag, &s->is_reproducible, to_flag,
                          &s->allows_fp16x3, to_layout, &winner->layout, &candidate) ||
        s->device < 0 || s->device >= MAX_GPUS || !options_set_backend(&options, backend))
        return false;
    s->named = options.kernel;
    s->backends = options.backends & GPU_BACKENDS;
    return admit_candidate(winner, candidate);
}

PyObject *py_set_winners(PyObject *Py_UNUSED(module), PyObject *entries) {
    const Py_ssize_t count = PyList_Size(entries);
    if (count < 0) return NULL;
    TunedConfig *admitted = PyMem_Calloc(count, sizeof *admitted); // not NULL for a count of 0
    if (!admitted) return PyErr_NoMemory();
    size_t admitted_count = 0;
    PyObject *refused = PyList_New(0);
    for (Py_ssize_t i = 0; refused && i < count; i++) {
        if (admit_entry(&admitted[admitted_count], PyList_GetItem(entries, i))) {
            admitted_count++;
        } else {
            PyErr_Clear();
            list_append(&refused, PyLong_FromSsize_t(i));
        }
    }
    qsort(admitted, admitted_count, sizeof *admitted, compare_subjects);
    PyMem_Free(winners);
    winners = admitted;
    winner_count = admitted_count;
    return refused;
}
