#include "kernels.h"

#include "multiply.h"
#include "nearest.h"
#include "plan/algorithms/algorithms.h"
#include "residues.h"
#include "select/architecture.h"

#define DEFINE_LAUNCHER(kind, sum)                                                                 \
    static Status launch_##kind##_##sum(const Launch *launch, void *stream) {                      \
        return launch_summing_in(TYPE_##sum, BACKEND_##kind == BACKEND_SIMT, launch, stream);      \
    }

DEFINE_LAUNCHER(WMMA, F16)
DEFINE_LAUNCHER(WMMA, F32)
DEFINE_LAUNCHER(WMMA, I32)
DEFINE_LAUNCHER(SIMT, F16)
DEFINE_LAUNCHER(SIMT, F32)
DEFINE_LAUNCHER(SIMT, F64)
DEFINE_LAUNCHER(SIMT, I32)
DEFINE_LAUNCHER(SIMT, I64)

#define ARCHITECTURE_OF_WMMA PORTABLE_ARCHITECTURE
#define ARCHITECTURE_OF_SIMT STRIDED_ARCHITECTURE

// The rate is low, so that small products are cut into chunks too.
#define ROW(kernel_name, kind, operands, packed, sum, layouts)                                     \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_##kind,                                                                    \
     .algorithm = &DIRECT,                                                                         \
     .operand_types = (operands),                                                                  \
     .packed_type = TYPE_##packed,                                                                 \
     .sum_type = TYPE_##sum,                                                                       \
     .promotes = BACKEND_##kind == BACKEND_SIMT,                                                   \
     .tile_m = 32,                                                                                 \
     .tile_n = 32,                                                                                 \
     .tile_k = TILE_K,                                                                             \
     .rate = 4,                                                                                    \
     GPU_SIDE(kind, ARCHITECTURE_OF_##kind, layouts,                                               \
              {launch_##kind##_##sum, launch_##kind##_##sum,                                       \
               BACKEND_##kind == BACKEND_WMMA ? launch_WMMA_BINS : NULL, PAIRING(kind, sum)},      \
              {launch_##kind##_##sum, launch_##kind##_##sum, NULL, PAIRING(kind, sum)},            \
              {(layouts) & MN_MAJOR ? launch_##kind##_##sum : NULL})}

#define PAIRING(kind, sum)                                                                         \
    (BACKEND_##kind == BACKEND_WMMA && TYPE_##sum == TYPE_F32 ? launch_WMMA_F32 : NULL)

// These are slower than simt, so that only a named back end runs them.
#define SPLIT_ROW(kernel_name, type, component, launcher, layouts, kind)                           \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_WMMA,                                                                      \
     .algorithm = &(kind),                                                                         \
     .operand_types = TYPE_BIT(TYPE_##type),                                                       \
     .packed_type = TYPE_##component,                                                              \
     .sum_type = TYPE_##type,                                                                      \
     .promotes = true,                                                                             \
     .tile_m = 32,                                                                                 \
     .tile_n = 32,                                                                                 \
     .tile_k = TILE_K,                                                                             \
     .rate = 2,                                                                                    \
     GPU_SIDE(WMMA, PORTABLE_ARCHITECTURE, layouts, {launch_WMMA_##launcher},                      \
              {launch_WMMA_##launcher})}

#define RESIDUE_ROW(kernel_name, type)                                                             \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_WMMA,                                                                      \
     .algorithm = &RESIDUES,                                                                       \
     .operand_types = TYPE_BIT(TYPE_##type),                                                       \
     .packed_type = TYPE_I8,                                                                       \
     .sum_type = TYPE_##type,                                                                      \
     .promotes = true,                                                                             \
     .tile_m = 32,                                                                                 \
     .tile_n = 32,                                                                                 \
     .tile_k = TILE_K,                                                                             \
     GPU_SIDE(WMMA, PORTABLE_ARCHITECTURE, K_MAJOR, {launch_WMMA_RESIDUES, launch_WMMA_RESIDUES})}

#define WEIGHT_ROW(kernel_name, kind, x)                                                           \
    {.name = (kernel_name),                                                                        \
     .backend = BACKEND_WMMA,                                                                      \
     .algorithm = &(kind),                                                                         \
     .operand_types = TYPE_BIT(TYPE_##x),                                                          \
     .packed_type = TYPE_NONE,                                                                     \
     .sum_type = TYPE_F32,                                                                         \
     .promotes = true,                                                                             \
     .tile_m = 8,                                                                                  \
     .tile_n = 32,                                                                                 \
     .tile_k = WEIGHT_STEP,                                                                        \
     .rate = 8,                                                                                    \
     GPU_SIDE(WMMA, PORTABLE_WEIGHT_ONLY_ARCHITECTURE, K_MAJOR,                                    \
              {launch_WMMA_F32, launch_WMMA_F32}, {launch_WMMA_F32, launch_WMMA_F32})}

#define GPU_SIDE(kind, runs_on, layouts, ...)                                                      \
    .gpu = {.architecture = &(runs_on),                                                            \
            .handoff_bytes = BACKEND_##kind == BACKEND_SIMT ? HANDOFF_BYTES : 0,                   \
            .threads = 128,                                                                        \
            .blocks_per_multiprocessor = 1,                                                        \
            .stages_per_step = 1,                                                                  \
            .majors = (layouts),                                                                   \
            .launch = {__VA_ARGS__}}

void register_kernels(void) {
    static const Kernel ROWS[] = {
        ROW("wmma_f16_32x32", WMMA, TYPE_BIT(TYPE_F16), NONE, F32, K_MAJOR | MN_MAJOR),
        ROW("wmma_bf16_32x32", WMMA, TYPE_BIT(TYPE_BF16), NONE, F32, K_MAJOR | MN_MAJOR),
        ROW("wmma_tf32_32x32", WMMA, TYPE_BIT(TYPE_TF32), NONE, F32, K_MAJOR),
        ROW("wmma_f16_sum16_32x32", WMMA, TYPE_BIT(TYPE_F16), NONE, F16, K_MAJOR | MN_MAJOR),
        ROW("wmma_i8_32x32", WMMA, TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8), NONE, I32, K_MAJOR),
        ROW("simt_f32_32x32", SIMT, TYPE_BIT(TYPE_F32), NONE, F32, K_MAJOR | MN_MAJOR),
        ROW("simt_f16_sum16_32x32", SIMT, TYPE_BIT(TYPE_F16), F32, F16, K_MAJOR | MN_MAJOR),
        ROW("simt_f64_32x32", SIMT, TYPE_BIT(TYPE_F64), NONE, F64, K_MAJOR | MN_MAJOR),
        ROW("simt_i32_32x32", SIMT, TYPE_BIT(TYPE_I32), NONE, I32, K_MAJOR | MN_MAJOR),
        ROW("simt_i64_32x32", SIMT, TYPE_BIT(TYPE_I64), NONE, I64, K_MAJOR | MN_MAJOR),
        SPLIT_ROW("wmma_f32_32x32", F32, BF16, F32, K_MAJOR | MN_MAJOR, SPLIT_FLOATS),
        SPLIT_ROW("wmma_fp16x3_32x32", F32, F16, F32, K_MAJOR | MN_MAJOR, SPLIT_FLOATS),
        SPLIT_ROW("wmma_i32_32x32", I32, I8, I32, K_MAJOR, SPLIT_INTEGERS),
        SPLIT_ROW("wmma_i64_32x32", I64, I8, I32, K_MAJOR, SPLIT_INTEGERS),
        RESIDUE_ROW("wmma_residues_f32_32x32", F32),
        RESIDUE_ROW("wmma_residues_f64_32x32", F64),
        WEIGHT_ROW("wmma_weight_f16_8x32", WEIGHT_ONLY, F16),
        WEIGHT_ROW("wmma_weight_bf16_8x32", WEIGHT_ONLY, BF16),
        WEIGHT_ROW("wmma_block_fp8_8x32", BLOCK_SCALED, E4M3),
        {0},
    };
    kernels_register(ROWS);
}
