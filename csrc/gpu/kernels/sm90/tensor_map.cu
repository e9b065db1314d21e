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

constexpr int RANK = 2 + KERNEL_BATCH_AXES;

// The contiguous axis comes first.
struct Tensor {
    char *data;
    Type type;
    cuuint64_t lengths[RANK], strides[RANK];
};

Tensor tensor_of(const Lines &lines, const int64_t (&batch)[KERNEL_BATCH_AXES]) {
    const Matrices &matrices = lines.matrices;
    Tensor tensor = {matrices.data, matrices.type, {}, {}};
    tensor.lengths[0] = lines.length;
    tensor.lengths[1] = lines.count;
    tensor.strides[1] = lines.pitch;
    for (int axis = 0; axis < KERNEL_BATCH_AXES; axis++) {
        tensor.lengths[RANK - 1 - axis] = matrices.batch_strides[axis] ? batch[axis] : 1;
        tensor.strides[RANK - 1 - axis] = matrices.batch_strides[axis];
    }
    for (int axis = 1; axis < RANK; axis++) {
        if (tensor.lengths[axis] == 1) tensor.strides[axis] = GPU_ALIGNMENT; // unused, but checked
    }
    return tensor;
}

Status encode(CUtensorMap &map, const Tensor &tensor, int box_lines, bool rounds, int line_bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_encoder);
    if (!encode_tensor_map) return fail(STATUS_DEVICE_ERROR, "the driver has no tensor maps");
    const cuuint32_t box[RANK] = {static_cast<cuuint32_t>(line_bytes / type_size(tensor.type)),
                                  static_cast<cuuint32_t>(box_lines), 1, 1, 1};
    const cuuint32_t every_element[RANK] = {1, 1, 1, 1, 1};
    const CUresult result =
        encode_tensor_map(&map, rounds ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : plain_bits(tensor.type),
                          RANK, tensor.data, tensor.lengths, tensor.strides + 1, box, every_element,
                          CU_TENSOR_MAP_INTERLEAVE_NONE,
                          line_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                          : line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                             : CU_TENSOR_MAP_SWIZZLE_32B,
                          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result == CUDA_SUCCESS) return STATUS_OK;
    return fail(STATUS_DEVICE_ERROR, "CUDA could not describe an array (error %d)", result);
}

} // namespace

Status make_tensor_map(CUtensorMap &map, const Lines &lines,
                       const int64_t (&batch)[KERNEL_BATCH_AXES], int box_lines, bool rounds,
                       int line_bytes) {
    return encode(map, tensor_of(lines, batch), box_lines, rounds, line_bytes);
}

// A stride cannot be negative, but addresses wrap around. To move the tensor's own address back
// instead is no use: TMA faults on that even where it reads nothing there.
Status make_clipping_map(CUtensorMap &map, const Lines &lines, int64_t matrices, int box_lines) {
    constexpr uint64_t FULL_TURN = (uint64_t{1} << 63) / (CLIPPING_WINDOW / 2); // as a stride
    Tensor tensor = tensor_of(lines, {1, 1, matrices});
    const uint64_t pitch = tensor.strides[1];
    tensor.lengths[1] = CLIPPING_WINDOW;
    tensor.lengths[3] = lines.count + 1;
    tensor.strides[3] = pitch;
    tensor.lengths[4] = CLIPPING_WINDOW + 1;
    tensor.strides[4] = FULL_TURN - pitch % FULL_TURN;
    return encode(map, tensor, box_lines, false, LINE_BYTES);
}
