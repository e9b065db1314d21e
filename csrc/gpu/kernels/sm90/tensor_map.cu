#include "gpu/kernels/sm90/tensor_map.cuh"

#include <cudaTypedefs.h>
#include <pthread.h>

#include "gpu/kernels/sm90/arguments.cuh"

namespace {

PFN_cuTensorMapEncodeTiled_v12000 encode_tensor_map;

// Asking the runtime for it saves linking to the driver, which may not be there.
void find_encoder() {
    void **address = reinterpret_cast<void **>(&encode_tensor_map);
#if CUDART_VERSION >= 13000
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", address, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", address, cudaEnableDefault);
#endif
}

CUtensorMapDataType plain_bits(Type type) {
    if (type_size(type) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    return type_size(type) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

} // namespace

Status make_tensor_map(CUtensorMap &map, const Lines &lines,
                       const int64_t (&batch)[KERNEL_BATCH_AXES], int box_lines, bool rounds,
                       int line_bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_encoder);
    if (!encode_tensor_map) return fail(STATUS_DEVICE_ERROR, "the driver has no tensor maps");

    constexpr int RANK = 2 + KERNEL_BATCH_AXES;
    const Matrices &matrices = lines.matrices;
    cuuint64_t lengths[RANK], strides[RANK];
    lengths[0] = lines.length;
    lengths[1] = lines.count;
    strides[1] = lines.pitch;
    for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++) {
        lengths[RANK - 1 - axis] = matrices.batch_strides[axis] ? batch[axis] : 1;
        strides[RANK - 1 - axis] = matrices.batch_strides[axis];
    }
    for (int axis = 1; axis < RANK; axis++) {
        if (lengths[axis] == 1) strides[axis] = GPU_ALIGNMENT; // unused, but checked
    }
    const cuuint32_t box[RANK] = {static_cast<cuuint32_t>(line_bytes / type_size(matrices.type)),
                                  static_cast<cuuint32_t>(box_lines), 1, 1, 1};
    const cuuint32_t every_element[RANK] = {1, 1, 1, 1, 1};
    const CUresult result = encode_tensor_map(
        &map, rounds ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : plain_bits(matrices.type), RANK,
        matrices.data, lengths, strides + 1, box, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
        line_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
        : line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                           : CU_TENSOR_MAP_SWIZZLE_32B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result == CUDA_SUCCESS) return STATUS_OK;
    return fail(STATUS_DEVICE_ERROR, "CUDA could not describe an array (error %d)", result);
}
