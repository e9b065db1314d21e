// All that the CUDA files offer to C, and the one thing they need from it.
#pragma once

#include <cuda_runtime_api.h>
#include <math.h> // whose templates must not be met inside extern "C"

#ifdef __cplusplus
extern "C" {
#endif

#include "base/integers.h"
#include "base/view.h"
#include "gpu/launch.h"
#include "plan/algorithms/algorithms.h"
#include "problem/formulas/components.h"
#include "problem/formulas/proof.h"
#include "select/architecture.h"
#include "select/architectures/small_box.h"

extern const Kernel WGMMA_WIDE_KERNELS[];
extern const Kernel WGMMA_MEDIUM_KERNELS[];
extern const Kernel WGMMA_NARROW_KERNELS[];
extern const Kernel WGMMA_OTHER_MAINLOOP_KERNELS[];
extern const Kernel WGMMA_SPLIT_KERNELS[];
extern const Kernel WGMMA_RESIDUE_KERNELS[];
extern const Kernel WGMMA_BLOCK_SCALED_KERNELS[];
extern const Kernel WGMMA_WEIGHT_F16_KERNELS[];
extern const Kernel WGMMA_WEIGHT_BF16_KERNELS[];
extern const Kernel WMMA_WEIGHT_F16_KERNELS[];
extern const Kernel WMMA_WEIGHT_BF16_KERNELS[];
extern const Kernel WMMA_F64_KERNELS[];
extern const Kernel WMMA_BF16_KERNELS[];
extern const Kernel WMMA_TF32_KERNELS[];
extern const Kernel WMMA_F16_KERNELS[];
extern const Kernel WMMA_F16_SUM16_KERNELS[];
extern const Kernel WMMA_I8_KERNELS[];
extern const Kernel WMMA_RESIDUE_KERNELS[];
extern const Kernel SIMT_KERNELS[];
extern const Kernel THIN_KERNELS[];
extern const Kernel SMALL_KERNELS[];

Status launch_copy(const DeviceCopy *copy, void *stream);
Status launch_permute(const Permutation *job, void *stream);
Status launch_scale_rows(const RowScaling *job, void *stream);
Status launch_quantize(const Quantization *job, void *stream);
Status launch_dequantize(const Quantization *job, void *stream);
Status launch_split(const Split *job, void *stream);
Status launch_measure(const LinePass *job, void *stream);
Status launch_reduce(const LinePass *job, void *stream);
Status launch_prove(const ProductPass *job, void *stream);
Status launch_join(const ProductPass *job, void *stream);
Status launch_centre(const SearchPass *job, void *stream);
Status launch_sketch(const SearchPass *job, void *stream);
Status launch_select(const SearchPass *job, void *stream);
Status launch_mirror(const Mirror *job, void *stream);
Status launch_finish(const Finish *finish, void *stream);
Status launch_gate_gradients(const GateGradients *job, void *stream);

// `doing` completes "CUDA failed while ...".
Status cuda_status(cudaError_t error, const char *doing);

#ifdef __cplusplus
}

// Makes the row of a kernel for bytes one for int32 or int64, whose rate is that of its full range.
constexpr Kernel on_digits(Kernel row, Type type) {
    row.operand_types = TYPE_BIT(type);
    row.packed_type = TYPE_I8;
    row.sum_type = type;
    row.rate /= DIGIT_PAIRS(type);
    row.algorithm = &SPLIT_INTEGERS;
    row.gpu.stages_per_step = DIGIT_PAIRS(type);
    return row;
}

// Makes the row of a kernel for planes of residues one for float32 or float64. Its sums are exact,
// and the join step has either epilogue.
constexpr Kernel on_residues(Kernel row, Type type) {
    row.operand_types = TYPE_BIT(type);
    row.packed_type = TYPE_I8;
    row.sum_type = type;
    row.promotes = true;
    row.rate = 0; // the cost model takes that of the plain kernel with this tile
    row.algorithm = &RESIDUES;
    Launcher *const launch = row.gpu.launch[RAGGED_NONE][EPILOGUE_LINEAR];
    for (auto &classes : row.gpu.launch) {
        for (Launcher *&each : classes) each = nullptr;
    }
    row.gpu.launch[RAGGED_NONE][EPILOGUE_LINEAR] = launch;
    row.gpu.launch[RAGGED_NONE][EPILOGUE_FULL] = launch;
    return row;
}
#endif
