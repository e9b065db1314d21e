#pragma once

#include "base/view.h"
#include "python/bridge.h"

// DLTensor, whose layout is fixed by DLPack 1.
typedef struct {
    void *data;
    int32_t device_kind, device_index;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *shape;
    int64_t *strides; // in elements; NULL for C order
    uint64_t byte_offset;
} Tensor;

enum { KIND_CPU = 1, KIND_CUDA = 2, KIND_PINNED = 3, KIND_MANAGED = 13 };

Status dlpack_read_tensor(const Tensor *tensor, View *view);

// to_dlpack(array, versioned, is_copy) -> capsule
PyObject *py_to_dlpack(PyObject *module, PyObject *arguments);

// from_dlpack(capsule, lender, stream, read_only) -> ndarray for host memory, DeviceArray for a
// GPU's. array_borrow says what the lender and the stream are.
PyObject *py_from_dlpack(PyObject *module, PyObject *arguments);
