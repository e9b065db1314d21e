// For products that are small, or bound by memory.
#include "gpu/kernels/sm90/rows.cuh"

constexpr Kernel WGMMA_NARROW_KERNELS[] = {
    HOPPER_ROWS(128, 96), HOPPER_ROWS(128, 80), HOPPER_ROWS(128, 64),
    HOPPER_ROWS(64, 128), HOPPER_ROWS(64, 96),  HOPPER_ROWS(64, 64),
    HOPPER_ROWS(64, 32),  HOPPER_ROWS(64, 16),  {},
};
