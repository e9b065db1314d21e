// The epilogue of problem/epilogue.h, over the fragment of the result that one thread holds. Every
// kernel calls this, so the choice of kernel changes no bit. Its branches are taken at run time, so
// that it does not multiply the kernels.
//
// A kernel says where its inputs come from by an object, Inputs, which has:
//   CLASS                  EPILOGUE_LINEAR leaves the next three out
//   for_each_vector(act)   calls act(i, weight scale, x scale, bias) for each value, if need be
//   defers_activation()    true if the kernel applies it later, with all that follows it
//   store_preactivation(values)  if the epilogue asks for that
//   read_gates(gates)      only for EPILOGUE_GATED
//   has_alpha()            false if alpha is 1, or has been applied
//   for_each_c<Number>(act)  calls act(i, c) for each value, if it has a c
#pragma once

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/epilogue/activate.cuh"

// These never fuse into a multiply-add, so the formula gives the same bits here and on the host.
__device__ __forceinline__ float scaled(Scalar by, float x) { return __fmul_rn(float(by.real), x); }
__device__ __forceinline__ double scaled(Scalar by, double x) { return __dmul_rn(by.real, x); }
__device__ __forceinline__ uint32_t scaled(Scalar by, uint32_t x) { return by.integer * x; }
__device__ __forceinline__ uint64_t scaled(Scalar by, uint64_t x) { return by.integer * x; }

// Besides its own type, a float32 epilogue reads and writes the 16-bit floats.
template <class Number, class Action>
__device__ __forceinline__ void with_stored_type(Type type, const Action &act) {
    if constexpr (std::is_same_v<Number, float>) {
        if (type == TYPE_F16) return act(half());
        if (type == TYPE_BF16) return act(nv_bfloat16());
    }
    act(Number());
}

// Makes the compiler finish a value here. It would rather load all of a tile's c first, and spill.
template <class Number> __device__ __forceinline__ void settle(Number &value) {
    if constexpr (std::is_same_v<Number, float>) asm volatile("" : "+f"(value));
    if constexpr (std::is_same_v<Number, uint32_t>) asm volatile("" : "+r"(value));
}

static_assert(EPILOGUE_VECTOR_COUNT == 3, "apply_epilogue and its Inputs must take every vector");

template <class Number>
__device__ __forceinline__ Number with_vectors(Number sum, Number weight_scale, Number x_scale,
                                               Number bias) {
    return fma(sum * weight_scale, x_scale, bias);
}

__device__ __forceinline__ float gated(float gate, float x) { return __fmul_rn(gate, x); }
__device__ __forceinline__ double gated(double gate, double x) { return __dmul_rn(gate, x); }

template <class Number, int COUNT, class Inputs>
__device__ __forceinline__ void apply_gate(Activation activation, Number (&values)[COUNT],
                                           Number (&gates)[COUNT], const Inputs &inputs) {
    inputs.store_preactivation(values);
    inputs.store_preactivation(gates, OF_GATE);
    activate(activation, gates);
#pragma unroll
    for (int i = 0; i < COUNT; i++) values[i] = gated(gates[i], values[i]);
}

template <class Number, int COUNT, class Inputs>
__device__ __forceinline__ void apply_epilogue(const DeviceEpilogue &epilogue,
                                               Number (&values)[COUNT], const Inputs &inputs) {
    if constexpr (Inputs::CLASS != EPILOGUE_LINEAR && std::is_floating_point_v<Number>) {
        inputs.template for_each_vector<Number>(
            [&](int i, Number weight_scale, Number x_scale, Number bias) {
                values[i] = with_vectors(values[i], weight_scale, x_scale, bias);
            });
        if (inputs.defers_activation()) return;
        if constexpr (Inputs::CLASS == EPILOGUE_GATED) {
            Number gates[COUNT];
            inputs.read_gates(gates);
            apply_gate(epilogue.activation, values, gates, inputs);
        } else if (epilogue.activation != ACTIVATION_NONE) {
            inputs.store_preactivation(values);
            activate(epilogue.activation, values);
        }
    }
    if (inputs.has_alpha()) {
#pragma unroll
        for (Number &value : values) value = scaled(epilogue.alpha, value);
    }
    inputs.template for_each_c<Number>([&](int i, Number c) {
        values[i] += scaled(epilogue.beta, c);
        if constexpr (COUNT > 32) settle(values[i]);
    });
}
