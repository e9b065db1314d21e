// From sm_90 on, a kernel may start while the one before it in its stream is still ending.
#pragma once

namespace ptx {

// Must come before any access to global memory.
__device__ __forceinline__ void griddepcontrol_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// It starts once some thread of every block has said so, and then waits as above.
__device__ __forceinline__ void launch_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

} // namespace ptx
