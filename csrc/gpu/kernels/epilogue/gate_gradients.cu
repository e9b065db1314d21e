// A gate's backward pass, between its products. As elementwise operations of their own, its steps
// would move more than twice the bytes.
#include "gpu/kernels/epilogue/apply.cuh"
#include "gpu/kernels/grid.cuh"
#include "problem/formulas/slope.h"

namespace {

constexpr int THREADS = 256;

template <class Stored, int COUNT> __global__ void gate_gradients(const GateGradients job) {
    using Run = Vector<Stored, COUNT>;
    const int64_t first = (block_number() * THREADS + threadIdx.x) * COUNT;
    if (first >= job.count) return;
    const int64_t of_weight = first * sizeof(Stored),
                  of_gate = (job.count + first) * sizeof(Stored);
    const Run grads = read_global<Run>(job.of_result + of_weight);
    Run weights = read_global<Run>(job.preactivations + of_weight),
        gates = read_global<Run>(job.preactivations + of_gate);
    float activated[COUNT], slopes[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) activated[i] = float(gates.values[i]);
#pragma unroll
    for (int i = 0; i < COUNT; i++) slopes[i] = slope(job.activation, activated[i]);
    activate(job.activation, activated);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const float grad = float(grads.values[i]);
        gates.values[i] = Stored(grad * float(weights.values[i]) * slopes[i]);
        weights.values[i] = Stored(grad * activated[i]);
    }
    write_global(job.of_preactivations + of_weight, weights);
    write_global(job.of_preactivations + of_gate, gates);
}

template <class Stored, int COUNT> Status launch_in_runs(const GateGradients &job, void *stream) {
    return launch_kernel<gate_gradients<Stored, COUNT>>(
        {ceil_div(job.count, int64_t{THREADS} * COUNT), THREADS}, stream, job);
}

template <class Stored> Status launch_for(const GateGradients &job, void *stream) {
    const auto address = [](const char *at) { return reinterpret_cast<uintptr_t>(at); };
    const uintptr_t offsets = address(job.of_result) | address(job.preactivations) |
                              address(job.of_preactivations) | job.count * sizeof(Stored);
    return offsets % GPU_ALIGNMENT == 0
               ? launch_in_runs<Stored, GPU_ALIGNMENT / sizeof(Stored)>(job, stream)
               : launch_in_runs<Stored, 1>(job, stream);
}

} // namespace

Status launch_gate_gradients(const GateGradients *job, void *stream) {
    switch (job->type) {
    case TYPE_F16: return launch_for<half>(*job, stream);
    case TYPE_BF16: return launch_for<nv_bfloat16>(*job, stream);
    default: return launch_for<float>(*job, stream);
    }
}
