// The kernel of a search. See docs/internals/nearest.md.
#include "gpu/kernels/sm90/kernel.cuh"

Status launch_reducing_gemm(const Launch *launch, void *stream) {
    using Shape = HopperShape<128, POINTS_PER_ERROR, Mainloop::PLAIN, EPILOGUE_REDUCING>;
    return launch_hopper_gemm<Shape>(launch, stream);
}
