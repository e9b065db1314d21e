// From sm_90 on, a kernel may start while the one before it in its stream is still ending.
#pragma once

namespace ptx {

// Must come before any access to global memory.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// It starts once some thread of every block has said so, and then waits as above.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

} // namespace ptx
