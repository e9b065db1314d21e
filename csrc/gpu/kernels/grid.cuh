// Launching any number of blocks, and finding out which part of the result is a block's.
#pragma once

#include <cuda_runtime.h>

#include <atomic>

#include "gpu/kernels/kernels.h"

#ifdef __CUDA_ARCH__
constexpr int COMPILED_ARCHITECTURE = __CUDA_ARCH__ / 10;
#else
constexpr int COMPILED_ARCHITECTURE = 0;
#endif

// Its compiler needs more help with registers, or it spills them or serializes the products.
constexpr bool IS_CUDA_12 = CUDART_VERSION < 13000;

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

__host__ __device__ inline int64_t matrix_count(const ResultShape &shape) {
    return shape.batch[0] * shape.batch[1] * shape.batch[2];
}

// A kernel takes the parts of a complex operand as separate lines. This is log2 of their number.
__host__ __device__ inline int part_bits(const Matrices &matrices) {
    return matrices.type >= TYPE_C64;
}

// The real lines of a, and of b.
__host__ __device__ inline int64_t real_rows(const Launch &launch) {
    return launch.shape.m << part_bits(launch.a);
}

__host__ __device__ inline int64_t real_columns(const Launch &launch) {
    return launch.shape.n << part_bits(launch.b);
}

// An operand as lines along K: a's rows, or b's columns.
struct OperandLines {
    int64_t count; // of real lines
    int64_t stride, k_stride;
    int part_bits;
};

inline OperandLines lines_of(const Launch &launch, Role operand) {
    const Matrices &a = launch.a, &b = launch.b;
    return operand == ROLE_A
               ? OperandLines{real_rows(launch), a.row_stride, a.column_stride, part_bits(a)}
               : OperandLines{real_columns(launch), b.column_stride, b.row_stride, part_bits(b)};
}

// Whether all its matrices, and all their lines that lie `pitch` apart, start on such a boundary.
inline bool is_aligned(const Matrices &matrices, int64_t pitch, int bytes) {
    int64_t offsets = reinterpret_cast<intptr_t>(matrices.data) | pitch;
    for (const int64_t stride : matrices.batch_strides) offsets |= stride;
    return offsets % bytes == 0;
}

// Takes the next digit off a mixed-radix number.
__device__ __forceinline__ int64_t take_digit(int64_t &number, int64_t radix) {
    if (radix == 1) return 0;
    const int64_t digit = number % radix;
    number /= radix;
    return digit;
}

__device__ __forceinline__ int largest_in_warp(int largest) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, distance));
    }
    return largest;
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

    // A weight, and its bias and scales, are the same for a whole batch, but not for all experts.
    __device__ const char *of_expert(const Matrices &matrices) const {
        return matrices.data + along[EXPERT_AXIS] * matrices.batch_strides[EXPERT_AXIS];
    }
};

struct Origins {
    char *to;
    const char *from;
};

// Takes the position along the first AXES axes off `number`.
template <int AXES> __device__ Origins take_origins(const DeviceCopy &copy, int64_t &number) {
    Origins origins = {copy.to.data, copy.from.data};
#pragma unroll
    for (int axis = AXES - 1; axis >= 0; axis--) {
        const int64_t index = take_digit(number, copy.shape[axis]);
        origins.to += index * copy.to.strides[axis];
        origins.from += index * copy.from.strides[axis];
    }
    return origins;
}

// A grid's x ends at 2^31, so launch_kernel goes on in y, and may start a few blocks too many.
__device__ __forceinline__ int64_t block_number() {
    return static_cast<int64_t>(blockIdx.y) * gridDim.x + blockIdx.x;
}

struct Geometry {
    int64_t blocks;
    int threads;
    int shared_bytes = 0;
    int cluster_size = 1;
    bool starts_early = false; // the kernel calls griddepcontrol_wait
};

// Blocks that start early crowd onto whichever multiprocessors are free first. This much shared
// memory each, if it is more than they need, leaves room on each for only its share of a wave.
inline int shared_bytes_to_spread(const Launch &launch, int64_t wave, int needed) {
    const int64_t each = ceil_div(wave, launch.multiprocessors);
    return max(int(launch.most_shared_bytes / (each + 1)) + 1, needed);
}

// Once on each GPU, lets a kernel have all the shared memory there is, and finds out whether the
// code that runs there can wait for the previous kernel.
template <auto KERNEL> Status prepare_kernel(bool &can_start_early) {
    static std::atomic<int> architectures[MAX_GPUS];
    const char *doing = "preparing a kernel";
    int device = 0;
    TRY(cuda_status(cudaGetDevice(&device), doing));
    if (architectures[device] == 0) {
        cudaFuncAttributes kernel;
        int limit = 0;
        TRY(cuda_status(cudaFuncGetAttributes(&kernel, KERNEL), doing));
        TRY(cuda_status(
            cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
            doing));
        TRY(cuda_status(cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             limit - static_cast<int>(kernel.sharedSizeBytes)),
                        doing));
        architectures[device] = kernel.ptxVersion;
    }
    can_start_early = architectures[device] >= 90;
    return STATUS_OK;
}

template <auto KERNEL, class... Parameters>
Status launch_kernel(const Geometry &geometry, void *stream, const Parameters &...parameters) {
    bool can_start_early = false;
    TRY(prepare_kernel<KERNEL>(can_start_early));
    cudaLaunchAttribute attributes[2] = {};
    const int64_t rows = ceil_div(geometry.blocks, INT32_MAX);
    cudaLaunchConfig_t config = {dim3(ceil_div(geometry.blocks, rows), rows),
                                 dim3(geometry.threads),
                                 static_cast<size_t>(geometry.shared_bytes),
                                 static_cast<cudaStream_t>(stream),
                                 attributes,
                                 0};
    if (geometry.starts_early && can_start_early) {
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (geometry.cluster_size > 1) {
        attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
        attributes[config.numAttrs++].val.clusterDim = {
            static_cast<unsigned>(geometry.cluster_size), 1, 1};
    }
    return cuda_status(cudaLaunchKernelEx(&config, KERNEL, parameters...), "launching a kernel");
}
