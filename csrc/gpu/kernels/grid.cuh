// Launching any number of blocks, and finding out which part of the result is a block's.
#pragma once

#include <cuda_runtime.h>

#include <atomic>

#include "gpu/kernels/kernels.h"

constexpr int WARP = 32;

__host__ __device__ constexpr int64_t pieces(int64_t length, int64_t piece) {
    return (length + piece - 1) / piece;
}

__host__ __device__ inline int64_t matrix_count(const ResultShape &shape) {
    return shape.batch[0] * shape.batch[1] * shape.batch[2];
}

// Takes the next digit off a mixed-radix number.
__device__ __forceinline__ int64_t take_digit(int64_t &number, int64_t radix) {
    if (radix == 1) return 0;
    const int64_t digit = number % radix;
    number /= radix;
    return digit;
}

// A position in the batch.
struct BatchIndex {
    int64_t along[KERNEL_BATCH_AXES];

    __device__ static BatchIndex take(int64_t &number, const ResultShape &shape) {
        BatchIndex index;
#pragma unroll
        for (int axis = KERNEL_BATCH_AXES - 1; axis >= 0; axis--) {
            index.along[axis] = take_digit(number, shape.batch[axis]);
        }
        return index;
    }

    __device__ char *element(const Matrices &matrices, int64_t row, int64_t column) const {
        int64_t offset = row * matrices.row_stride + column * matrices.column_stride;
#pragma unroll
        for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++) {
            offset += along[axis] * matrices.batch_strides[axis];
        }
        return matrices.data + offset;
    }
};

// A grid's x ends at 2^31, so launch_blocks goes on in y, and may start a few blocks too many.
__device__ __forceinline__ int64_t block_number() {
    return static_cast<int64_t>(blockIdx.y) * gridDim.x + blockIdx.x;
}

// A kernel must ask, once on each GPU, for more than 48 KiB of shared memory.
template <auto KERNEL> Status allow_shared_memory(int bytes) {
    static std::atomic<uint64_t> allowed_devices;
    int device = 0;
    TRY(cuda_status(cudaGetDevice(&device), "preparing a kernel"));
    if (allowed_devices >> device & 1) return STATUS_OK;
    TRY(cuda_status(
        cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "preparing a kernel"));
    allowed_devices |= uint64_t{1} << device;
    return STATUS_OK;
}

template <auto KERNEL, class... Arguments>
Status launch_blocks(int64_t blocks, int threads, int shared_bytes, void *stream,
                     const Arguments &...arguments) {
    if (shared_bytes > 0) TRY(allow_shared_memory<KERNEL>(shared_bytes));
    const int64_t rows = pieces(blocks, INT32_MAX);
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(pieces(blocks, rows), rows);
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = static_cast<cudaStream_t>(stream);
    return cuda_status(cudaLaunchKernelEx(&config, KERNEL, arguments...), "launching a kernel");
}
