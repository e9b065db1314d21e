// The tiles are spread over several files, so that they compile in parallel.
#include "gpu/kernels/sm90/rows.cuh"

constexpr Kernel WGMMA_WIDE_KERNELS[] = {
    HOPPER_ROWS(128, 256), HOPPER_ROWS(128, 240), HOPPER_ROWS(128, 224), HOPPER_ROWS(128, 208), {},
};
