#include "python/inspect/tuned.h"

#include "gpu/runtime/device.h"
#include "python/arguments.h"
#include "select/algorithm.h"
#include "select/tuning.h"

static TunedConfig *configs; // sorted by key; NULL until the store has been read
static size_t config_count;

// The store has these names, so they never change.
static const struct {
    int flag;
    const char *name;
} LAYOUTS[] = {{IS_TRANSPOSED, "transposed"},
               {A_STRADDLES, "a_straddles"},
               {B_STRADDLES, "b_straddles"},
               {B_IS_MN_MAJOR, "b_mn_major"}};
static const char AFFINE[] = "affine", ACTIVATION[] = "activation"; // its epilogues

enum { LAYOUT_COUNT = sizeof LAYOUTS / sizeof *LAYOUTS };

static int compare_keys(const void *x, const void *y) { return memcmp(x, y, sizeof(TuningKey)); }

static const TunedConfig *find_config(TuningKey key) {
    const TunedConfig *own = bsearch(&key, configs, config_count, sizeof *configs, compare_keys);
    if (own) return own;
    // So that tuning gemm also serves matmul, whose result is narrower.
    key.result = key.sum;
    return bsearch(&key, configs, config_count, sizeof *configs, compare_keys);
}

// May leave an exception.
static bool admit_candidate(TunedConfig *config, PyObject *candidate) {
    const char *name = NULL;
    Partition *partition = &config->choice.partition;
    Cluster *cluster = &partition->cluster;
    Options named;
    if (!PyArg_Parse(candidate, "(s(iii)l)", &name, &cluster->m, &cluster->n, &cluster->k,
                     &partition->slices) ||
        !options_set_backend(&named, name))
        return false;
    config->choice.kernel = named.kernel;
    return tuning_admit(config, &gpu_description(config->key.device)->traits);
}

Status choose_tuned(Choice *choice, const Problem *problem, const Options *options, int device,
                    PyObject *candidate) {
    choice->kernel = NULL;
    if (!configs) TRY(discard_result(PyObject_CallNoArgs(hooks.load_tuned)));
    if (config_count == 0 && !candidate) return STATUS_OK;

    const GpuTraits *gpu = &gpu_description(device)->traits;
    TunedConfig own = tuning_describe(problem, options, gpu, device);
    if (candidate && !admit_candidate(&own, candidate))
        return fail_on_value(STATUS_VALUE_ERROR, "_candidate", candidate, "one for this product");
    const TunedConfig *config = candidate ? &own : find_config(own.key);
    if (config) *choice = tuning_apply(config, own.layout, problem, options, gpu);
    return STATUS_OK;
}

static PyObject *candidate_as_tuple(const Choice *choice) {
    const Cluster *cluster = &choice->partition.cluster;
    return Py_BuildValue("s(iii)L", choice->kernel->name, cluster->m, cluster->n, cluster->k,
                         (long long)choice->partition.slices);
}

typedef struct {
    PyObject *list;
    bool takes_proofs;
} Candidates;

static void append_candidate(const Choice *choice, void *context) {
    Candidates *found = context;
    if (found->list && (found->takes_proofs || !kernel_needs_proof(choice->kernel)))
        list_append(&found->list, candidate_as_tuple(choice));
}

PyObject *survey_candidates(const Problem *problem, const Options *options, int device,
                            const Choice *untuned) {
    const GpuTraits *gpu = &gpu_description(device)->traits;
    const TunedConfig own = tuning_describe(problem, options, gpu, device);
    const Workload work = workload_of(problem, options, gpu);
    // Timing good data does not show what a proof costs data that fails it.
    Candidates found = {PyList_New(0), untuned->fallback.kernel != NULL};
    search_candidates(&work, options, (Visitor){append_candidate, &found});
    PyObject *candidates = found.list;
    PyObject *layout = candidates ? PyList_New(0) : NULL;
    for (int i = 0; layout && i < LAYOUT_COUNT; i++) {
        if (own.layout & LAYOUTS[i].flag)
            list_append(&layout, PyUnicode_FromString(LAYOUTS[i].name));
    }
    const TuningKey *s = &own.key;
    return Py_BuildValue(
        "i(sllllssssNNzNNN)NNN", device,
        s->backends == GPU_BACKENDS ? "auto" : options->backend_name, s->m, s->n, s->k, s->batch,
        type_name(s->a), type_name(s->b), type_name(s->sum), type_name(s->result),
        PyBool_FromLong(s->traits & IS_REPRODUCIBLE), PyBool_FromLong(s->traits & ALLOWS_FP16X3),
        s->traits & ACTIVATES     ? ACTIVATION
        : s->traits & HAS_VECTORS ? AFFINE
                                  : NULL,
        PyBool_FromLong(s->traits & STORED_TRAITS), PyBool_FromLong(s->traits & PAIRS),
        PyBool_FromLong(s->traits & HAS_RAGGED_ROWS), layout, candidate_as_tuple(untuned),
        candidates);
}

// These four are converters for "O&".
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

static int to_epilogue(PyObject *name, int64_t *traits) {
    *traits = is_text(name, ACTIVATION) ? ACTIVATES : is_text(name, AFFINE) ? HAS_VECTORS : 0;
    return *traits || name == Py_None;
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
static bool admit_entry(TunedConfig *config, PyObject *entry) {
    TuningKey *s = &config->key;
    const char *backend = NULL;
    PyObject *candidate = NULL;
    Options options;
    int is_reproducible = 0, allows_fp16x3 = 0, is_as_stored = 0, is_gated = 0, is_grouped = 0;
    if (!PyArg_ParseTuple(entry, "i(sllllO&O&O&O&O&O&O&O&O&O&)O&O", &s->device, &backend, &s->m,
                          &s->n, &s->k, &s->batch, to_type, &s->a, to_type, &s->b, to_type, &s->sum,
                          to_type, &s->result, to_flag, &is_reproducible, to_flag, &allows_fp16x3,
                          to_epilogue, &s->traits, to_flag, &is_as_stored, to_flag, &is_gated,
                          to_flag, &is_grouped, to_layout, &config->layout, &candidate) ||
        s->device < 0 || s->device >= MAX_GPUS || !options_set_backend(&options, backend))
        return false;
    s->traits |= (is_reproducible ? IS_REPRODUCIBLE : 0) | (allows_fp16x3 ? ALLOWS_FP16X3 : 0) |
                 (is_gated ? PAIRS : 0) | (is_grouped ? HAS_RAGGED_ROWS : 0);
    if (is_as_stored && !(WEIGHT_TYPES & TYPE_BIT(s->b))) return false;
    if (is_as_stored) s->traits |= stored_as(s->b);
    s->named = options.kernel;
    s->backends = options.backends & GPU_BACKENDS;
    return admit_candidate(config, candidate);
}

PyObject *py_set_tuned(PyObject *Py_UNUSED(module), PyObject *entries) {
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
    qsort(admitted, admitted_count, sizeof *admitted, compare_keys);
    PyMem_Free(configs);
    configs = admitted;
    config_count = admitted_count;
    return refused;
}
