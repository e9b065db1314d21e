// A few values that one thread holds, and moves in as few accesses as it can.
#pragma once

template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Vector {
    T values[COUNT];
};

// The sum of term(FIRST) and those after it, as a balanced tree.
template <class T, int COUNT, int FIRST = 0, class Terms>
__device__ __forceinline__ T add_pairwise(const Terms &term) {
    if constexpr (COUNT == 1) {
        return term(FIRST);
    } else {
        return add_pairwise<T, COUNT / 2, FIRST>(term) +
               add_pairwise<T, COUNT / 2, FIRST + COUNT / 2>(term);
    }
}

constexpr int QUAD = 4;
template <class T> using Quad = Vector<T, QUAD>;
