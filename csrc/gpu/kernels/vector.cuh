// A few values that one thread holds, and moves in as few accesses as it can.
#pragma once

template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Vector {
    T values[COUNT];
};

constexpr int QUAD = 4;
template <class T> using Quad = Vector<T, QUAD>;
