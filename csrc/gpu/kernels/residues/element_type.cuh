// The four types that have residues, as a template argument.
#pragma once

#include <type_traits>

#include "gpu/kernels/element.cuh"
#include "gpu/kernels/vector.cuh"

template <Type TYPE_> struct ElementType {
    static constexpr Type TYPE = TYPE_;
    static constexpr int PARTS = TYPE >= TYPE_C64 ? 2 : 1;
    static constexpr int PLANES = RESIDUE_PLANES(TYPE), LIMBS = RESIDUE_LIMBS(TYPE);
    // That reduce or join on a multiprocessor, so that some load while others multiply.
    static constexpr int BLOCKS = TYPE == TYPE_C128 ? 2 : TYPE == TYPE_F32 ? 4 : 3;
    using Number = std::conditional_t<TYPE == TYPE_F32 || TYPE == TYPE_C64, float, double>;
    using Stored = Vector<Number, PARTS>;

    // It must be a normal number.
    __device__ static Number power_of_two(int exponent) {
        if constexpr (std::is_same_v<Number, float>) {
            return __int_as_float((exponent + 127) << 23);
        } else {
            return __hiloint2double((exponent + 1023) << 20, 0);
        }
    }
};

template <class Action> Status with_element_type(Type type, const Action &act) {
    switch (type) {
    case TYPE_F32: return act(ElementType<TYPE_F32>());
    case TYPE_F64: return act(ElementType<TYPE_F64>());
    case TYPE_C64: return act(ElementType<TYPE_C64>());
    default: return act(ElementType<TYPE_C128>());
    }
}
