// Narrower tiles fill the last wave where the widest would not.
#include "gpu/kernels/sm90/rows.cuh"

constexpr Kernel WGMMA_MEDIUM_KERNELS[] = {
    HOPPER_ROWS(128, 192), HOPPER_ROWS(128, 176), HOPPER_ROWS(128, 160),
    HOPPER_ROWS(128, 144), HOPPER_ROWS(128, 128), {},
};
