// Sums that are not simply left in the tensor cores as 32-bit words need kernels of their own.
#include "gpu/kernels/sm90/rows.cuh"

constexpr Kernel WGMMA_OTHER_MAINLOOP_KERNELS[] = {
    HOPPER_FP8_ROW(128, 256),   HOPPER_FP8_ROW(128, 128), HOPPER_FP8_ROW(64, 64),
    HOPPER_SUM16_ROW(128, 256), HOPPER_SUM16_ROW(64, 64), {},
};
