// A gate's backward pass, between its products. As elementwise operations of their own, its steps
// would move more than twice the bytes.
#include "gpu/kernels/epilogue/apply.cuh"
#include "gpu/kernels/grid.cuh"

namespace {

constexpr int THREADS = 256;

// The sigmoid's own, with no cancellation on either side.
FORMULA float sigmoid_slope(float x) { return sigmoid(x) * sigmoid(-x); }

// It has no default, so that the compiler asks for a new activation's.
FORMULA float slope(Activation activation, float x) {
    const float ONE_OVER_ROOT_TWO_PI = 0.398942280F;
    const float linear = (float)GELU_TANH_LINEAR, cubic = (float)GELU_TANH_CUBIC * x * x;
    switch (activation) {
    case ACTIVATION_RELU: return x <= 0 ? 0 : 1;
    case ACTIVATION_GELU:
        return erfcf(x * -(float)M_SQRT1_2) / 2 +
               x * ONE_OVER_ROOT_TWO_PI * power_of_two(x * x * (-LOG2_E / 2));
    case ACTIVATION_GELU_TANH:
        return sigmoid(x * (linear + cubic)) +
               x * sigmoid_slope(x * (linear + cubic)) * (linear + 3 * cubic);
    case ACTIVATION_SILU: return sigmoid(x) * (1 + x * (1 - sigmoid(x)));
    case ACTIVATION_TANH: return 4 * sigmoid_slope(2 * x);
    case ACTIVATION_SIGMOID: return sigmoid_slope(x);
    case ACTIVATION_NONE: break;
    }
    return 1;
}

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
