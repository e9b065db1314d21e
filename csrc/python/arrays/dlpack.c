// DLPack capsules, in both directions and both versions. Streams are ordered by the callers.
#include "python/arrays/dlpack.h"

#include "base/integers.h"
#include "python/arrays/array.h"
#include "python/arrays/host_array.h"

// The layout of these is fixed by DLPack 1.
typedef struct Legacy {
    Tensor tensor;
    void *context;
    void (*deleter)(struct Legacy *self);
} Legacy;

typedef struct Versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct Versioned *self);
    uint64_t flags;
    Tensor tensor;
} Versioned;

enum { FLAG_READ_ONLY = 1, FLAG_IS_COPY = 2 };

// A consumer renames the capsule when it takes the tensor over.
static const char LEGACY[] = "dltensor", USED_LEGACY[] = "used_dltensor";
static const char VERSIONED[] = "dltensor_versioned", USED_VERSIONED[] = "used_dltensor_versioned";

// Calls the deleter of a capsule that nobody has taken over.
static void delete_if_unused(PyObject *capsule) {
    // A deleter may run Python code, which must not see or clear an exception that is on its way.
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyCapsule_IsValid(capsule, VERSIONED)) {
        Versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
        if (managed->deleter) managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, LEGACY)) {
        Legacy *managed = PyCapsule_GetPointer(capsule, LEGACY);
        if (managed->deleter) managed->deleter(managed);
    }
    PyErr_Restore(type, value, traceback);
}

typedef struct {
    union {
        Legacy legacy;
        Versioned versioned;
    };
    PyObject *array;
    int64_t shape[MAX_RANK], strides[MAX_RANK];
} Export;

// The consumer may call this on any thread, even after the interpreter is gone.
static void delete_export(Export *export) {
    if (Py_IsInitialized()) {
        const PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(export->array);
        PyGILState_Release(state);
    }
    free(export);
}

static void delete_legacy(Legacy *managed) { delete_export(managed->context); }
static void delete_versioned(Versioned *managed) { delete_export(managed->context); }

PyObject *py_to_dlpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Array *array = NULL;
    int is_versioned = 0, is_copy = 0;
    if (!PyArg_ParseTuple(arguments, "O!pp", hooks.DeviceArray, &array, &is_versioned, &is_copy)) {
        return NULL;
    }
    Export *export = malloc(sizeof *export);
    if (!export) return PyErr_NoMemory();
    const View *view = &array->view;
    export->array = Py_NewRef((PyObject *)array);
    for (int axis = 0; axis < view->rank; axis++) {
        export->shape[axis] = view->shape[axis];
        export->strides[axis] = view->strides[axis] / type_size(view->type);
    }
    const Tensor tensor = {
        .data = view->data,
        .device_kind = view->device == HOST ? KIND_CPU : KIND_CUDA,
        .device_index = view->device == HOST ? 0 : view->device,
        .rank = view->rank,
        .type_code = TYPES[view->type].dlpack_code,
        .type_bits = 8 * type_size(view->type),
        .type_lanes = 1,
        .shape = export->shape,
        .strides = export->strides,
    };
    if (is_versioned) {
        const uint64_t flags =
            (array->read_only ? FLAG_READ_ONLY : 0) | (is_copy ? FLAG_IS_COPY : 0);
        export->versioned = (Versioned){1, 1, export, delete_versioned, flags, tensor};
    } else {
        export->legacy = (Legacy){tensor, export, delete_legacy};
    }
    PyObject *capsule = PyCapsule_New(export, is_versioned ? VERSIONED : LEGACY, delete_if_unused);
    if (!capsule) delete_export(export);
    return capsule;
}

static Status read_type(const Tensor *tensor, Type *type) {
    for (*type = 0; *type < TYPE_COUNT; ++*type) {
        if (TYPES[*type].dlpack_code == tensor->type_code &&
            8 * type_size(*type) == tensor->type_bits && tensor->type_lanes == 1) {
            return STATUS_OK;
        }
    }
    return fail(STATUS_TYPE_ERROR,
                "the array's type (code %d, %d bits, %d lanes) is not one that tcgemm has",
                tensor->type_code, tensor->type_bits, tensor->type_lanes);
}

// CuPy divides a negative stride by the element's size as an unsigned number, which this undoes.
static int64_t stride_in_bytes(int64_t stride, int size) {
    uint64_t bytes = 0;
    const bool may_be_unsigned = stride > 0 && !__builtin_mul_overflow(stride, size, &bytes);
    return may_be_unsigned ? (int64_t)bytes : saturating_product(stride, size);
}

Status dlpack_read_tensor(const Tensor *tensor, View *view) {
    const int kind = tensor->device_kind;
    const bool on_host = kind == KIND_CPU || kind == KIND_PINNED;
    if (!on_host && kind != KIND_CUDA && kind != KIND_MANAGED) {
        return fail(STATUS_TYPE_ERROR,
                    "the array is on neither the CPU nor a CUDA device, but on "
                    "one of type %d",
                    kind);
    }
    if (!on_host && tensor->device_index < 0) {
        return fail(STATUS_VALUE_ERROR, "the array claims to be on GPU %d", tensor->device_index);
    }
    if (tensor->rank < 0 || tensor->rank > MAX_RANK) {
        return fail(STATUS_VALUE_ERROR, "an array has at most %d axes, not %d", MAX_RANK,
                    tensor->rank);
    }
    if (tensor->rank > 0 && !tensor->shape) {
        return fail(STATUS_VALUE_ERROR, "the array has %d axes, but no shape", tensor->rank);
    }
    if (tensor->byte_offset >= IMPOSSIBLE_SIZE ||
        tensor->byte_offset > UINTPTR_MAX - (uintptr_t)tensor->data) {
        return fail(STATUS_VALUE_ERROR, "the array's byte_offset, %llu, is beyond any memory",
                    (unsigned long long)tensor->byte_offset);
    }
    view->data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    view->device = on_host ? HOST : tensor->device_index;
    view->swapped = view->in_workspace = view->is_staged = false;
    view->rank = tensor->rank;
    TRY(read_type(tensor, &view->type));
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = tensor->shape[axis];
        if (!tensor->strides) continue;
        view->strides[axis] = stride_in_bytes(tensor->strides[axis], type_size(view->type));
    }
    return admit_foreign(view, tensor->strides != NULL);
}

// `*owner` is a second capsule, which is never renamed. It calls the deleter when the last view is
// gone, or at once if the tensor is refused.
static Status take_over(PyObject *capsule, PyObject *lender, PyObject *stream, bool read_only,
                        PyObject **owner, PyObject **array) {
    const bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!is_versioned && !PyCapsule_IsValid(capsule, LEGACY)) {
        return fail_on_value(STATUS_TYPE_ERROR, "what __dlpack__ returned", capsule,
                             "a DLPack capsule that has not been used");
    }
    const char *name = is_versioned ? VERSIONED : LEGACY;
    void *managed = PyCapsule_GetPointer(capsule, name);
    *owner = PyCapsule_New(managed, name, delete_if_unused);
    TRY(raised_unless(*owner));
    PyCapsule_SetName(capsule, is_versioned ? USED_VERSIONED : USED_LEGACY);

    const Versioned *versioned = managed;
    if (is_versioned && versioned->major != 1) {
        return fail(STATUS_VALUE_ERROR, "the capsule is of version %u, not 1", versioned->major);
    }
    View view = {0};
    TRY(dlpack_read_tensor(is_versioned ? &versioned->tensor : &((Legacy *)managed)->tensor,
                           &view));
    // To write to a copy would change nothing that the producer sees.
    read_only |= is_versioned && (versioned->flags & (FLAG_READ_ONLY | FLAG_IS_COPY));
    return view.device == HOST ? host_array_wrap(&view, *owner, read_only, array)
                               : array_borrow(&view, *owner, read_only, lender, stream, array);
}

PyObject *py_from_dlpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule = NULL, *lender = NULL, *stream = NULL, *owner = NULL, *array = NULL;
    int read_only = 0;
    if (!PyArg_ParseTuple(arguments, "OOOp", &capsule, &lender, &stream, &read_only)) return NULL;
    const Status status = take_over(capsule, lender, stream, read_only, &owner, &array);
    // Raising comes first, because the deleter may replace the status's message.
    if (status != STATUS_OK) raise_status("DLPack", status);
    Py_XDECREF(owner);
    return array;
}
