// A copy with one element to a thread, for arrays of many short axes, as tensor networks have.
#include "gpu/kernels/element.cuh"
#include "gpu/kernels/grid.cuh"

namespace {

constexpr int THREADS = 256;

template <class Bits>
__global__ void __launch_bounds__(THREADS) permute_kernel(const __grid_constant__ Permutation job) {
    int64_t number = block_number() * THREADS + threadIdx.x, to = 0, from = 0;
    for (int axis = job.rank - 1; axis >= 0; axis--) {
        const int64_t index = take_digit(number, job.axes[axis].length);
        to += index * job.axes[axis].to_stride;
        from += index * job.axes[axis].from_stride;
    }
    if (number == 0) write<Bits>(job.to + to, read<Bits>(job.from + from) ^ job.flipped_bits);
}

template <class Bits> Status launch_for(const Permutation &job, void *stream) {
    int64_t count = 1;
    for (int axis = 0; axis < job.rank; axis++) count *= job.axes[axis].length;
    return launch_kernel<permute_kernel<Bits>>({ceil_div(count, THREADS), THREADS}, stream, job);
}

} // namespace

Status launch_permute(const Permutation *job, void *stream) {
    switch (job->element_bytes) {
    case 1: return launch_for<uint8_t>(*job, stream);
    case 2: return launch_for<uint16_t>(*job, stream);
    case 4: return launch_for<uint32_t>(*job, stream);
    default: return launch_for<uint64_t>(*job, stream);
    }
}
