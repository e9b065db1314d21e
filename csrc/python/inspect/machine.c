#include "python/inspect/machine.h"

#include "base/float_mode.h"
#include "cpu/cpu.h"
#include "gpu/memory/pool.h"
#include "gpu/transfer/staging.h"
#include "host/limits.h"
#include "host/result_pool.h"
#include "python/arrays/array.h"
#include "python/arrays/owners.h"
#include "python/arrays/packed_copies.h"
#include "select/algorithm.h"
#include "select/architecture.h"

static Status on_device(int device, Status (*act)(const GpuScope *)) {
    GpuScope scope;
    TRY(gpu_enter(&scope, device, NULL));
    Status status = STATUS_OK;
    WITHOUT_GIL(status = act(&scope));
    gpu_leave(&scope);
    return status;
}

static PyObject *on_every_used_gpu(const char *function, Status (*act)(const GpuScope *)) {
    for (int device = 0; device < MAX_GPUS; device++) {
        const Status status = gpu_was_used(device) ? on_device(device, act) : STATUS_OK;
        if (status != STATUS_OK) return raise_status(function, status);
    }
    owners_release_idle();
    return Py_NewRef(Py_None);
}

PyObject *py_synchronize(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return on_every_used_gpu("synchronize", pool_synchronize);
}

static Status empty_caches(const GpuScope *scope) {
    TRY(staging_empty_cache(scope));
    return pool_empty_cache(scope);
}

PyObject *py_empty_cache(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    packed_copies_drop_all();
    results_empty_cache();
    return on_every_used_gpu("empty_cache", empty_caches);
}

// memory_use(device) -> (used, cached, free, total, pinned)
PyObject *py_memory_use(PyObject *Py_UNUSED(module), PyObject *device) {
    GpuScope scope;
    MemoryUse use = {0};
    int index = 0;
    if (!PyArg_Parse(device, "i", &index)) return NULL;
    Status status = gpu_enter(&scope, index, NULL);
    if (status == STATUS_OK) {
        status = pool_measure(&scope, &use);
        gpu_leave(&scope);
    }
    if (status != STATUS_OK) return raise_status("memory_info", status);
    const int64_t pinned = staging_pinned_bytes();
    return tuple_of_integers((int64_t[]){use.used, use.cached, use.free, use.total, pinned}, 5);
}

// set_host_limits(cpus, memory_bytes)
PyObject *py_set_host_limits(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int cpus = 0;
    long long bytes = 0;
    if (!PyArg_ParseTuple(arguments, "iL", &cpus, &bytes)) return NULL;
    host_set_limits(cpus, bytes);
    return Py_NewRef(Py_None);
}

// in_default_float_mode(function), for what the package computes with NumPy.
PyObject *py_in_default_float_mode(PyObject *Py_UNUSED(module), PyObject *function) {
    FloatMode callers_mode;
    float_mode_enter(&callers_mode);
    PyObject *result = PyObject_CallNoArgs(function);
    float_mode_leave(&callers_mode);
    return result;
}

// ([(name, architecture, multiprocessors, bytes), ...], why the first is unusable or None)
PyObject *py_gpus(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    int count = 0;
    const bool is_usable = gpu_count(&count) == STATUS_OK && gpu_check(0) == STATUS_OK;
    PyObject *problem = is_usable ? Py_NewRef(Py_None) : PyUnicode_FromString(status_message());
    if (!problem) return NULL;
    PyObject *gpus = PyList_New(0);
    for (int device = 0; gpus && device < count; device++) {
        const GpuDescription *gpu = gpu_description(device);
        list_append(&gpus,
                    Py_BuildValue("siiL", gpu->name, gpu->traits.architecture,
                                  gpu->traits.multiprocessors, (long long)gpu->memory_bytes));
    }
    return Py_BuildValue("NN", gpus, problem);
}

static PyObject *type_names(TypeSet types) {
    PyObject *names = PyList_New(0);
    for (Type type = 0; names && type < TYPE_COUNT; type++) {
        if (types & TYPE_BIT(type)) list_append(&names, PyUnicode_FromString(type_name(type)));
    }
    return names;
}

// [(name, back end, available, operand types, sum type, tile, weight types), ...]
PyObject *py_kernels(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    const GpuTraits *gpu = gpu_check(0) == STATUS_OK ? &gpu_description(0)->traits : NULL;
    PyObject *rows = PyList_New(0);
    for (const Kernel *const *row = kernel_table(); rows && *row; row++) {
        const Kernel *kernel = *row;
        list_append(&rows,
                    Py_BuildValue("ssONs(iii)N", kernel->name, BACKEND_NAMES[kernel->backend],
                                  kernel_runs_on(kernel, gpu) ? Py_True : Py_False,
                                  type_names(kernel->operand_types), type_name(kernel->sum_type),
                                  kernel->tile_m, kernel->tile_n, kernel->tile_k,
                                  type_names(kernel->algorithm->weight_types)));
    }
    return rows;
}

PyObject *py_cpu_features(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyUnicode_FromString(cpu_features().names);
}
