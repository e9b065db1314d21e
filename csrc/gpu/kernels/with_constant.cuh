#pragma once

#include <type_traits>

// Registers cannot be indexed at run time, so each value from LOW to HIGH has its own few
// instructions. They are found by halving, as the compiler would run all of a flat list under
// predicates.
template <int LOW, int HIGH, class Action>
__device__ __forceinline__ void with_constant(int value, const Action &act) {
    constexpr int MIDDLE = (LOW + HIGH) / 2;
    if constexpr (LOW == HIGH) {
        act(std::integral_constant<int, LOW>());
    } else if constexpr (LOW < HIGH) {
        if (value <= MIDDLE) return with_constant<LOW, MIDDLE>(value, act);
        with_constant<MIDDLE + 1, HIGH>(value, act);
    }
}
