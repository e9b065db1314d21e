#pragma once

#include <stdint.h>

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
